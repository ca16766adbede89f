"""Operands of any rank, against NumPy's matmul."""

import numpy as np
import pytest
from harness import assert_agrees, few_on_sim, integers, product

SHAPES = [
    ((24,), (24, 40)),
    ((40, 24), (24,)),
    ((24,), (24,)),
    ((24,), (3, 24, 40)),
    ((2, 3, 5, 24), (24,)),
    ((2, 3, 5, 24), (24, 40)),
    ((2, 3, 5, 24), (2, 3, 24, 40)),
    ((2, 1, 5, 24), (3, 24, 40)),
    ((2, 3, 5, 24), (2, 1, 24, 40)),
    ((72, 24), (2, 3, 24, 2)),
    ((2, 1, 2, 1, 2, 3, 5, 8), (3, 2, 2, 1, 3, 8, 8)),
    ((2, 0, 5, 24), (24, 40)),
    ((2, 3, 5, 0), (0, 40)),
]


@pytest.mark.parametrize(("a", "b"), few_on_sim(SHAPES, SHAPES[2], SHAPES[7], SHAPES[10]))
@pytest.mark.parametrize("order", few_on_sim("CF", "C"))
def test_shapes_follow_matmul(on_device, a, b, order):
    inputs = {"A": np.asarray(integers(a), order=order), "B": integers(b, seed=1)}
    inputs["C"] = integers(np.shape(product(inputs)))
    assert_agrees(on_device.run("D = accum + C", inputs), product(inputs) + inputs["C"])


def test_an_epilogue_reads_and_reduces_along_leading_dimensions(on_device):
    inputs = {"A": integers((3, 2, 5, 16)), "B": integers((16, 24)), "gate": integers((3, 1, 1, 24), np.float32)}
    gated = product(inputs) * inputs["gate"]
    program = "Z = accum * gate; S = sum(Z, dim=-2); T = sum(Z, dim=0); U = max(Z, dim=-1); return S, T, U"
    expected = gated.sum(-2), gated.sum(0), gated.max(-1)
    for result, right in zip(on_device.run(program, inputs, "S T U"), expected, strict=True):
        assert_agrees(result, right)


@pytest.mark.parametrize(
    ("a", "b", "cause"), [((2, 5, 8), (3, 8, 8), "batch sizes differ"), ((8,), (9,), "differ in number")]
)
def test_shapes_that_do_not_multiply_are_refused(evtc, a, b, cause):
    evtc.refuses("explain", "-e", "D = accum", *evtc.bind({"A": integers(a), "B": integers(b)}), saying=cause)
