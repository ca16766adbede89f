"""Every element-wise operation against NumPy, on ordinary and special values."""

import numpy as np
import pytest
import reference
from harness import Case, assert_agrees, few_on_sim, normal, operands, product, zero_operands

TINY, HUGE = np.finfo(np.float32).tiny, np.finfo(np.float32).max
MAGNITUDES = [0, 1e-45, 1e-40, TINY, 1e-10, 1e-3, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 20.5, 88, 100, 1e4, 2**24, 1e30, HUGE]
FLOATS = np.array([*MAGNITUDES, *(-np.array(MAGNITUDES)), np.inf, -np.inf, np.nan, *3 * normal((19,))], np.float32)
COUNTS = [0, 1, 2, 3, 7, 31, 32, 33, 100, 46341, 65536, 2**24 + 1, 2**31 - 1]
INTEGERS = np.array([*COUNTS, *(-np.array(COUNTS)), -(2**31), 5, -5, 6, 255, 256], np.int32)

# Activations and gradients are several roundings deep, and their tails cancel.
COMPOSITE = {"ulps": 16, "atol": 2e-7}

FLOAT_CASES = {
    "arithmetic": [
        *("x + y", "x - y", "x * y", "-x", "+x", "x + 1", "2 - x", "x * 0.0", "x + inf", "x - x", "x * nan"),
        *(Case(expression, ulps=3) for expression in ("x / y", "1 / x", "x ** y", "x ** 2", "2 ** x", "x * pi")),
        Case("x % y", ulps=1),
        Case("x // y", ulps=1),
    ],
    "comparisons": [
        *("x < y", "x <= y", "x > y", "x >= y", "x == y", "x != y", "isnan(x)", "x != x"),
        *("(x < y) & (x > 0)", "(x < y) | (x > 0)", "(x < y) ^ (x > 0)", "~(x < y)", "(x < y) & True | False"),
        Case("(x < y) + (x > 0)", python="1 * (x < y) + (x > 0)"),
        Case("-(x < y)", python="-1 * (x < y)"),
        "(x < y) * x",
    ],
    "exact functions": [
        *("abs(x)", "sign(x)", "floor(x)", "ceil(x)", "round(x)", "maximum(x, y)", "minimum(x, y)"),
        *("clamp(x, -1, 2.5)", "clamp(x, y, 2)", "clamp(x, 0, y)", "where(x > y, x, y)", "where(x, y, 2)"),
        *(Case("multiply_add(x, y, 0.5)", ulps=1), "identity(x)", "relu(x)", "drelu(y, x)"),
    ],
    "exponentials": [Case(f"{name}(x)", ulps=6) for name in ("exp", "exp2", "expm1", "log", "log2", "log1p")],
    "other functions": [
        Case(f"{name}(x)", ulps=6) for name in ("sqrt", "rsqrt", "erf", "sin", "cos", "tanh", "sigmoid")
    ],
    "activations": [
        *("leaky_relu(x, 0.25)", "leaky_relu(x, y)", "leaky_relu(x)"),
        *(
            Case(f"{name}(x)", **COMPOSITE)
            for name in ("elu", "gelu", "gelu_tanh", "silu", "hardswish", "hardsigmoid", "softplus", "mish")
        ),
    ],
}

INTEGER_CASES = {
    "arithmetic": [
        *("x + y", "x - y", "x * y", "-x", "x // y", "x % y", "x * 3 + 1", "x // -7", "x % 8", "abs(x)", "relu(x)"),
        *("maximum(x, y)", "minimum(x, y)", "clamp(x, -5, 100)", "where(x > y, x, 2)"),
    ],
    "bits and comparisons": [
        *("x & y", "x | y", "x ^ y", "~x", "x < y", "x <= y", "x > y", "x >= y", "x == y", "x != y"),
        Case("x << y", python="x.astype(np.int64) << np.clip(y, 0, 32)"),
        Case("x >> y", python="x.astype(np.int64) >> np.clip(y, 0, 32)"),
        Case("x / y", ulps=3, python="np.float32(x) / np.float32(y)"),
        Case("x ** 2", ulps=3, python="np.float64(np.float32(x)) ** 2"),
        Case("x + 1.0", python="np.float32(x) + 1"),
        Case("floor(x)", python="np.float32(x)"),
    ],
}


def every_pair(values):
    return np.meshgrid(values, values)


@pytest.mark.parametrize(
    ("group", "math"),
    few_on_sim(
        [(group, math) for group in FLOAT_CASES for math in ("fast", "precise")],
        *[(group, "fast") for group in FLOAT_CASES],
    ),
)
def test_floats(on_device, group, math):
    x, y = every_pair(FLOATS)
    inputs = {**zero_operands(*x.shape), "C": x, "Y": y}
    on_device.compare("x = C - accum; y = Y - accum", FLOAT_CASES[group], inputs, {"x": x, "y": y}, f"--math {math}")


@pytest.mark.parametrize("math", few_on_sim(["fast", "precise"], "fast"))
def test_activations_and_gradients_along_a_dense_range(on_device, math):
    x = np.linspace(-24, 24, 64 * 64, dtype=np.float32).reshape(64, 64)
    x[0, :5] = np.nan, 0, -1e4, 1e4, 1e-30
    dy = np.clip(normal(x.shape), -1, 1)
    gradients = [Case(f"{name}(dy, x)", ulps=16, atol=5e-7) for name in ("drelu", "dgelu", "dgelu_tanh", "dsilu")]
    cases = [*gradients, *FLOAT_CASES["activations"][3:]]
    inputs = {**zero_operands(*x.shape), "C": x, "dy": dy}
    on_device.compare("x = C - accum", cases, inputs, {"x": x, "dy": dy}, f"--math {math}")


@pytest.mark.parametrize("name", ["relu", "gelu", "gelu_tanh", "silu"])
def test_the_reference_gradients_are_the_slopes_of_the_reference_activations(name):
    x, step = np.linspace(-6.05, 6, 100), 1e-6
    function, gradient = reference.FUNCTIONS[name], reference.FUNCTIONS["d" + name]
    assert_agrees(gradient(2.0, x), (function(x + step) - function(x - step)) / step, atol=1e-7)


@pytest.mark.parametrize("stored", few_on_sim(["f16", "bf16"], "f16"))
def test_coarse_forms_stay_within_about_an_ulp_of_a_narrow_output(on_device, stored):
    x = np.linspace(-10, 10, 64 * 64, dtype=np.float32).reshape(64, 64)
    names = ["exp", "tanh", "sigmoid", "erf", "gelu", "gelu_tanh", "silu", "mish"]
    program = "\n".join(f"out_{name}: {stored} = {name}(C - accum)" for name in names)
    results = on_device.run(program, {**zero_operands(64, 64), "C": x}, " ".join(f"out_{name}" for name in names))
    for name, result in zip(names, results, strict=True):
        exact = reference.FUNCTIONS[name](np.float64(x))
        assert_agrees(result, exact, rtol={"f16": 2**-9, "bf16": 2**-7}[stored], atol=2**-14)


@pytest.mark.parametrize("group", INTEGER_CASES)
def test_integers(on_device, group):
    x, y = every_pair(INTEGERS)
    inputs = {**zero_operands(*x.shape, np.int8), "X": x, "y": y}
    on_device.compare("x = X - accum", INTEGER_CASES[group], inputs, {"x": x, "y": y})


def test_zeros_keep_their_signs(on_device):
    x = np.array([[0.0, -0.0] * 4], np.float32)
    program = "x = C - accum; P = x + 0.0; Q = x * 1.0; R = -x; S = abs(x); T = round(x - 0.25); U = sqrt(x)"
    results = on_device.run(program, {**zero_operands(1, 8), "C": x}, "P Q R S T U")
    for result, expected in zip(results, [x + 0, x, -x, abs(x), np.round(x - 0.25), np.sqrt(x)], strict=True):
        assert result.tobytes() == expected.tobytes()


def test_inputs_of_every_shape_broadcast(on_device):
    shapes = {"C": (3, 37, 72), "matrix": (37, 72), "bias": (72,), "column": (37, 1), "each": (3, 1, 1)}
    shapes |= {"rows": (3, 1, 72), "columns": (3, 37, 1), "single": (1,), "rank0": (), "wider": (2, 1, 1, 1)}
    inputs = {name: normal(shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    inputs |= {**operands(37, 72, 24, (3,)), "alpha": 1.5}
    cases = [f"accum * {name}" for name in [*shapes, "alpha"]]
    on_device.compare("", cases, inputs, {**inputs, "accum": product(inputs)})
