"""Inputs get values that suit their use."""

import pytest
from small import small_workload
from workload import load_workload, parse_workload, tenfold

torch = pytest.importorskip("torch", reason="the tensors are PyTorch's")

from products import bare_call, bare_operands, operands_of  # noqa: E402
from routing import choose_experts  # noqa: E402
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


def test_routing_is_seeded_and_uneven():
    indices, weights = choose_experts(8192, 128, 8)
    counts = indices.flatten().bincount(minlength=128)
    assert 110 < counts.min() < 150
    assert 2000 < counts.max() < 2400
    assert (indices.sort().values.diff() > 0).all()
    torch.testing.assert_close(weights.sum(dim=-1), torch.ones(8192))
    assert torch.equal(indices, choose_experts(8192, 128, 8)[0])
    assert not torch.equal(indices, choose_experts(8192, 128, 8, seed=-1)[0])


def test_the_experts_workloads_share_one_routing_sorted_by_expert():
    def inputs(name, sizes):
        return tensors_of(load_workload(f"experts-{name}", ["--gemm", sizes])).inputs

    up, down, wgrad = inputs("swiglu", "400x8x8"), inputs("down", "400x8x8"), inputs("wgrad", "8x8x400")
    indices, weights = choose_experts(50, 128, 8)
    assert up["ends"].tolist() == down["ends"].tolist() == wgrad["ends"].tolist()
    assert up["rows"].tolist() == wgrad["rows"].tolist()
    assert up["rows"][down["back"]].tolist() == [[token] * 8 for token in range(50)]
    assert torch.equal(torch.searchsorted(up["ends"], down["back"], right=True), indices)
    assert torch.equal(down["w"][down["back"]], weights.bfloat16())


def test_offsets_of_ones_own_rise_to_the_extent():
    cuts = inputs_of("B: f16[5, k, n]; cuts: i64[5]; accum = matmul(A, B, offsets=cuts); D = accum")["cuts"].tolist()
    assert cuts == sorted(cuts)
    assert cuts[-1] == 200
    assert len({high - low for low, high in zip([0, *cuts[:-1]], cuts, strict=True)}) > 1


def test_the_bare_product_of_a_weight_gradient_is_the_forward_one():
    workload = small_workload("experts-wgrad")
    a, b = bare_call(workload, tensors_of(workload).inputs).args
    assert (a.shape, a.stride(), b.shape, b.stride()) == ((96, 40), (40, 1), (40, 24), (1, 40))
    assert tenfold(workload).problem.sizes == (24, 40, 960)
