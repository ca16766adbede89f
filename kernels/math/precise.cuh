// Forms that are computed in f64 and rounded once. They are calls: an epilogue could not hold a copy for each element.
#pragma once

#include "math/polynomial.cuh"
#include "ptx/convert.cuh"

DEVICE_OUTLINED float op_divide_precise(float a, float b) { return divide_rn(a, b); }
DEVICE_OUTLINED float op_sqrt_precise(float x) { return sqrt_rn(x); }
DEVICE_OUTLINED float op_rsqrt_precise(float x) { return float(libdevice::rsqrt(x)); }
DEVICE_OUTLINED float op_exp_precise(float x) { return float(libdevice::exp(x)); }
DEVICE_OUTLINED float op_exp2_precise(float x) { return float(libdevice::exp2(x)); }
DEVICE_OUTLINED float op_expm1_precise(float x) { return float(libdevice::expm1(x)); }
DEVICE_OUTLINED float op_log_precise(float x) { return float(libdevice::log(x)); }
DEVICE_OUTLINED float op_log2_precise(float x) { return float(libdevice::log2(x)); }
DEVICE_OUTLINED float op_log1p_precise(float x) { return float(libdevice::log1p(x)); }
DEVICE_OUTLINED float op_erf_precise(float x) { return float(libdevice::erf(x)); }
DEVICE_OUTLINED float op_erfc_precise(float x) { return float(libdevice::erfc(x)); }
DEVICE_OUTLINED float op_tanh_precise(float x) { return float(libdevice::tanh(x)); }
DEVICE_OUTLINED float op_sigmoid_precise(float x) { return float(1 / (1 + libdevice::exp(-x))); }

// The special values are those of C's pow.
DEVICE_OUTLINED float op_power_precise(float x, float y) {
    if (y == 0 || x == 1)
        return 1;
    float size = x == -1 && y == y ? 1 : float(libdevice::exp2(y * libdevice::log2(magnitude(x))));
    if (round_down(y) != y)
        return x < 0 && x >= -maths::LARGEST ? bits_float(0x7fffffff) : size;
    bool odd = round_down(0.5f * y) != 0.5f * y;
    return odd ? copy_sign(size, x) : size;
}

// The tests fold away for a literal exponent.
DEVICE float op_power(float x, float y) {
    float square = multiply_rn(x, x);
    return y == 2 ? square : y == 3 ? multiply_rn(square, x) : op_power_precise(x, y);
}
