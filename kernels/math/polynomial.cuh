// What the approximations share.
#pragma once

#include "ptx/maths.cuh"

namespace maths {

constexpr float LOG2_E = 1.44269502f, LOG2_E_REST = 1.92596303e-8f, LN_2 = 0.693147182f;
constexpr float SMALLEST_NORMAL = 0x1p-126f, LARGEST = 0x1.fffffep127f;

// The constant term comes first. Fitted coefficients are from scripts/fit_polynomials.py.
template <class T> DEVICE T polynomial(T, T constant) { return constant; }
template <class T, class... Rest> DEVICE T polynomial(T x, T constant, Rest... rest) {
    return fused_multiply_add(polynomial(x, rest...), x, constant);
}

} // namespace maths
