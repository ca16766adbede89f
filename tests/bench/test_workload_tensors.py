"""Inputs get values that suit their use."""

import pytest
from small import small_workload
from workload import parse_workload

torch = pytest.importorskip("torch", reason="the tensors are PyTorch's")

from products import bare_operands, operands_of  # noqa: E402
from tensors import TensorSet  # noqa: E402


def tensors_of(workload):
    torch.manual_seed(0)
    return TensorSet.for_plan(workload.plan(), workload.problem, "cpu")


def inputs_of(text):
    return tensors_of(parse_workload("mine", text.encode(), ["--gemm=200x8x16"])).inputs


def test_indices_cover_the_shortest_axis_that_they_index():
    ids = inputs_of("ids: i64[m]; S: f32[3, n]; T: f32[50, n]; D = accum + S[ids] * T[ids]  # not U[ids]")["ids"]
    assert set(ids.tolist()) == {0, 1, 2}


@pytest.mark.parametrize(("places", "padding"), [(200, 0), (150, 50)])
def test_slots_are_distinct_or_padding(places, padding):
    slots = inputs_of(f"slots: i32[m]; Cache: f16[{places}, n]; Cache[slots] = accum")["slots"].tolist()
    assert slots != sorted(slots) == [-1] * padding + list(range(places))


@pytest.mark.parametrize("name", ["gathered-rows", "lora", "swiglu-pair"])
def test_the_bare_product_has_a_written_ones_operands_in_the_problems_layouts(name):
    workload = small_workload(name)
    inputs = tensors_of(workload).inputs
    a, b = bare_operands(workload, inputs)
    assert (a.shape, a.stride(), b.shape, b.stride()) == ((50, 256), (256, 1), (256, 72), (1, 256))
    assert all(map(torch.equal, (a, b), operands_of(workload, inputs)))
    assert 0.9 < (a.float() @ b.float()).std() < 1.1
