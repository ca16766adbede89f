// Forms for values that end in 16- or 8-bit floats. Their error is relative even in the tails, until a result falls
// below the normal numbers and is flushed.
#pragma once

#include "math/polynomial.cuh"

DEVICE float op_tanh_coarse(float x) { return tanh_approx(x); }
DEVICE float op_exp2_coarse(float x) { return ex2_approx(x); }
DEVICE float op_exp_coarse(float x) { return ex2_approx(multiply_rn(x, maths::LOG2_E)); }
DEVICE float op_sigmoid_coarse(float x) { return rcp_approx(add_rn(op_exp_coarse(-x), 1)); }

// Both polynomials give log2(erfc(a)) / a, and keep falling beyond the range that they were fitted on.
DEVICE float op_erfc_coarse(float x) {
    float a = magnitude(x);
    float slope = maths::polynomial(a, -1.6279508f, -0.91708696f, -0.15312645f, 0.03495224f, -0.005866292f,
                                    0.00068652414f, -5.2448828e-05f, 2.3351674e-06f, -4.575948e-08f);
    float tail = ex2_approx(multiply_rn(slope, a));
    return x < 0 ? add_rn(2, -tail) : tail;
}

DEVICE float op_erf_coarse(float x) {
    float a = magnitude(x);
    float slope = maths::polynomial(a, -1.6279082f, -0.9183762f, -0.14893775f, 0.029798025f, -0.0029963257f);
    float far = copy_sign(add_rn(1, -ex2_approx(multiply_rn(slope, a))), x);
    float near = multiply_rn(x, 1.1283525f); // the mean slope where the subtraction would cancel
    return a < 0.012f ? near : far;
}
