"""Functions as programs."""

import inspect
import math
import re
from pathlib import Path

import numpy as np
import pytest

import evtc
from evtc import relu as rectify

A, B, C = (np.random.default_rng(0).integers(-3, 4, shape).astype("f4") for shape in ((4, 8), (8, 6), (4, 6)))
ACCUM = A @ B
SCALE, PARTS, SHAPE, NARROW = -2.0, 3, (2, 2, -1), np.float16
n = "a global that a shape's letter must not mean"


def shifted(x, by: float = SCALE):
    return x + by


def relu(x):
    """Has an operation's name, and calls that operation."""
    return evtc.relu(shifted(x))


def test_a_function_is_a_program():
    @evtc.gemm
    def swiglu(accum):
        """Gated."""
        gate, up = evtc.chunk(accum, 2)
        return evtc.silu(gate) * up

    np.testing.assert_allclose(swiglu(A, B), ACCUM[:, :3] / (1 + np.exp(-ACCUM[:, :3])) * ACCUM[:, 3:], rtol=1e-6)
    assert (swiglu.__name__, swiglu.__doc__) == ("swiglu", "Gated.")


def test_constants_helpers_and_spellings():
    offset = 5

    @evtc.gemm(types={"last": "f16"})
    def program(accum: evtc.Value) -> tuple:
        squared = accum * SCALE**2 + offset  # é: offsets count bytes
        both = relu(accum) + rectify(accum) + abs(accum)
        folded = evtc.cast(evtc.reshape(accum, SHAPE), NARROW)
        _, _, last = evtc.chunk(
            accum,
            PARTS,
        )
        bounded = evtc.cast(evtc.maximum(accum, -math.inf), "i8")
        return squared, both, folded, last, bounded

    offset = 6  # too late
    both = np.maximum(ACCUM - 2, 0) + np.maximum(ACCUM, 0) + abs(ACCUM)
    expected = ACCUM * 4 + 5, both, ACCUM.reshape(SHAPE).astype("f2"), ACCUM[:, 4:].astype("f2"), ACCUM.astype("i1")
    for result, value in zip(program(A, B), expected, strict=True):
        np.testing.assert_array_equal(result, value, strict=True)


def test_annotations_and_defaults():
    @evtc.gemm
    def program(accum, bias: "f32[n]", gain: "f32[n // PARTS]" = C[0, :2], *, alpha=(SCALE)):  # noqa: F821
        D: "f16" = alpha * accum + bias + evtc.sum(gain)  # noqa: F821, UP037
        return D

    expected = C[0] + C[0, :2].sum()
    np.testing.assert_array_equal(program(A, B, bias=C[0]), (-2 * ACCUM + expected).astype("f2"), strict=True)
    np.testing.assert_array_equal(program(A, B, bias=C[0], alpha=3), 3 * ACCUM + expected)
    with pytest.raises(evtc.Error, match="'bias' is declared with the shape"):
        program(A, B, bias=C)


def unknown_operation(accum):
    return SCALE * evtc.rleu(accum)


def wrong_shapes(accum):
    x = evtc.relu(accum)
    return evtc.relu(x) + evtc.transpose(x)


def through_helper(accum):
    return wrong_shapes(accum)


def reads_an_array(accum):
    return accum + C


def undefined(accum):
    return accum + nowhere  # noqa: F821


def calls_numpy(accum):
    return np.exp(accum)


def has_a_loop(accum):
    while accum:
        pass


def has_a_method(accum):
    return accum.sum()


@pytest.mark.parametrize(
    ("program", "culprit", "line", "text", "cause"),
    [
        (unknown_operation, unknown_operation, 1, "evtc.rleu", "did you mean 'relu'"),
        (wrong_shapes, wrong_shapes, 2, "+ evtc.transpose", "(6, 4)"),
        (through_helper, wrong_shapes, 2, "+ evtc.transpose", "(6, 4)"),
        (reads_an_array, reads_an_array, 1, "C", "make it a parameter"),
        (undefined, undefined, 1, "nowhere", "is not defined"),
        (calls_numpy, calls_numpy, 1, "np.exp", "write evtc.exp"),
        (has_a_loop, has_a_loop, 1, "while", "not part of the language"),
        (has_a_method, has_a_method, 1, "accum.sum", "write evtc.sum"),
    ],
)
def test_errors_point_to_the_users_line(program, culprit, line, text, cause):
    lines, first = inspect.getsourcelines(culprit)
    with pytest.raises(evtc.Error, match=re.escape(cause)) as caught:
        evtc.gemm(program)(A, B)
    place = (first + line, lines[line].index(text) + 1)
    assert (caught.value.line, caught.value.column) == place
    assert str(caught.value).startswith("{}:{}:{}: error: ".format(__file__, *place))
    assert lines[line] in str(caught.value)


def test_what_cannot_be_read():
    with pytest.raises(evtc.Error, match="lambda"):
        evtc.gemm(lambda accum: accum)
    namespace = {}
    exec("def typed_in(accum): return accum", namespace)
    with pytest.raises(evtc.Error, match="no source for 'typed_in'"):
        evtc.gemm(namespace["typed_in"])
    with pytest.raises(evtc.Error, match="works only in a function that is decorated"):
        evtc.relu(A)


def test_every_operation_of_the_language_is_an_attribute():
    sources = Path(__file__).parents[2] / "src"
    patterns = {
        "ir/ops.def": r"^\w+\(\w+, +(\w+),",
        "frontend/prelude.evt": r"^def ([a-z]\w*)",
        "frontend/builtins.c": r'^    (?:\{|\w+\()"([a-z]\w*)"',
    }
    names = {name for file, form in patterns.items() for name in re.findall(form, (sources / file).read_text(), re.M)}
    assert names | {"matmul"} == evtc._names.OPERATIONS  # which the inliner knows, as it does @
