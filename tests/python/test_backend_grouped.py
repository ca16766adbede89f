"""The back end on PyTorch's grouped_mm, which it compiles only in bf16."""

import pytest
from backend_helpers import GRAPHS, assert_like_eager, compiled, tensors, torch

import evtc.backend

ROUNDINGS = 2**-6  # of bf16, which eager mode makes after each operator


def gated(x, rows, weights, ends):
    gate, up = torch._grouped_mm(x[rows], weights.mT, offs=ends).chunk(2, -1)
    return torch.nn.functional.silu(gate) * up


def arguments(count=10, place="cpu", requires_grad=False):
    x, weights = tensors((6, 16), (3, 32, 16), dtype=torch.bfloat16, device=place, requires_grad=requires_grad)
    ends = torch.tensor([4, 4, count], dtype=torch.int32, device=place)
    return x, torch.arange(count, device=place) * 5 % 12 - 6, weights, ends


def test_the_gather_and_the_epilogue_join_the_product():
    fused, report = compiled(gated, dynamic=None)
    for count in (10, 23):
        given = arguments(count)
        torch._dynamo.mark_dynamic(given[1], 0)
        assert_like_eager(gated, fused, given, ROUNDINGS)
    (decision,) = report.decisions
    assert decision.taken and decision.product.startswith("_grouped_mm bfloat16")
    assert decision.fused[0] == "index" and "mul" in decision.fused and not decision.left
    assert decision.program.startswith("accum = matmul(A[rows], B, offsets=ends)")
    assert "index" not in GRAPHS[0].code and "_grouped_mm" not in GRAPHS[0].code


def test_both_gradients_are_taken(place):
    fused, report = compiled(gated, evtc.backend.compile_graph)
    assert_like_eager(gated, fused, arguments(16, place, requires_grad=True), ROUNDINGS)
    assert [decision.taken for decision in report.decisions] == [True] * 3


def test_without_offsets_it_is_a_batch():
    function = lambda a, b: torch._grouped_mm(a, b).relu()  # noqa: E731
    fused, report = compiled(function)
    assert_like_eager(function, fused, tensors((3, 5, 8), (3, 8, 16), dtype=torch.bfloat16), ROUNDINGS)
    assert report.decisions[0].fused == ("relu",)


@pytest.mark.parametrize(
    ("shapes", "reason"), [([(2, 8, 8), (16, 8)], "divide the columns"), ([(16, 8), (2, 5, 8)], "pads its rows")]
)
def test_other_forms_stay_with_inductor(shapes, reason):
    ends = torch.tensor([8, 16], dtype=torch.int32)
    function = lambda a, b: torch._grouped_mm(a, b.mT, offs=ends).relu()  # noqa: E731
    fused, report = compiled(function)
    assert_like_eager(function, fused, tensors(*shapes, dtype=torch.bfloat16), ROUNDINGS)
    assert not report.decisions[0].taken and reason in report.decisions[0].reason


@pytest.mark.parametrize(
    ("function", "is_taken"),
    [
        (gated, True),
        (lambda x, _, weights, ends: torch._grouped_mm(x, weights.mT, ends), True),
        (lambda x, _, weights, ends: torch._grouped_mm(x[:8], weights[:2, :64].mT, ends[:2]), False),
    ],
)
def test_it_is_taken_only_where_time_is_saved(function, is_taken):
    from torch._subclasses import FakeTensorMode

    fused, report = compiled(function, force=False, arch="sm_90a")
    with FakeTensorMode(allow_non_fake_inputs=True):
        x, weights = (torch.empty(shape, dtype=torch.bfloat16) for shape in [(8192, 2048), (128, 1536, 2048)])
        fused(x, torch.empty(65536, dtype=torch.int64), weights, torch.empty(128, dtype=torch.int32))
    assert report.decisions[0].taken == is_taken, report


def layer(x, choices, weights, ends, hides=True):
    """As transformers writes it."""
    experts, order = choices.flatten().sort(stable=True)
    is_idle = (experts > 2)[:, None]
    rows = x[order // choices.shape[1]].masked_fill(is_idle, 0)
    y = torch._grouped_mm(rows, weights.mT, offs=ends)
    back = torch.empty_like(order)
    back[order] = torch.arange(len(order), device=x.device)
    return y.masked_fill(is_idle if hides else is_idle.roll(1), 0)[back].view(*choices.shape, -1).sum(1)


def routed(place="cpu", requires_grad=False):
    x, _, weights, ends = arguments(48, place, requires_grad)
    return x, (torch.arange(48, device=place) * 7 % 4).view(6, 8), weights, ends


@pytest.mark.parametrize("hides", [True, False])
def test_a_mask_that_the_result_hides_does_not_stop_the_gather(hides):
    function = lambda *given: layer(*given, hides)  # noqa: E731
    fused, report = compiled(function)
    assert_like_eager(function, fused, routed(), ROUNDINGS)
    assert ("index" in report.decisions[0].fused) == hides


def test_rows_that_a_sort_placed_are_gathered_in_the_gradient_and_added_one_by_one():
    fused, _ = compiled(layer)
    assert_like_eager(layer, fused, routed(requires_grad=True), ROUNDINGS)
    nodes = [node for graph in GRAPHS for node in graph.graph.nodes]
    assert not [node for node in nodes if "index_put" in node.name and node.meta["val"].is_floating_point()]
    assert not [node for node in nodes if node.name.startswith("sum")]


def test_a_routed_layer_under_inductor(place):
    fused, _ = compiled(layer, evtc.backend.compile_graph)
    assert_like_eager(layer, fused, routed(place, requires_grad=True), ROUNDINGS)
