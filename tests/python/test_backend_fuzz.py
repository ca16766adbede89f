"""A seeded slice of graph_fuzz.py, and proof that it finds faults."""

import pytest

pytest.importorskip("torch", reason="PyTorch is not installed")

from backend_helpers import torch
from graph_case import Case
from graph_faults import FAULTS
from graph_fuzz import fuzz
from graph_judge import fault_of, fault_of_values

# A seed that shows each. After a change to the author: graph_fuzz.py --put-in NAME --count 1000 --no-shrink
REVEALING_SEEDS = {
    "total_by_logsumexp": 159,
    "mean_folded_into_shift": 9,
    "operands_read_under_alpha_0": 72,
    "numbers_not_rounded": 249,
    "integers_not_converted": 67,
    "integers_compared_as_floats": 175,
    "padding_seen_through_views": 22,
    "repeated_values_fused": 1664,
    "decisions_not_rounded": 347,
}


@pytest.mark.parametrize("seed", range(1000, 1060))
def test_random_graphs(seed):
    fault, _ = fuzz(seed, excuses_inductor=False)
    assert fault is None, fault


@pytest.mark.parametrize("seed", range(3))
def test_random_graphs_with_inductors_kernels(seed, place):
    fault, _ = fuzz(seed, place, generates_code=True, excuses_inductor=False)
    assert fault is None, fault


@pytest.mark.parametrize(("name", "seed"), REVEALING_SEEDS.items())
def test_a_fault_that_is_put_in_is_found(monkeypatch, name, seed):
    assert fuzz(seed, excuses_inductor=False)[0] is None
    FAULTS[name](monkeypatch)
    assert fuzz(seed, shrinks=False, excuses_inductor=False)[0]


def test_a_fault_is_shrunk(monkeypatch):
    FAULTS["operands_read_under_alpha_0"](monkeypatch)
    fault, _ = fuzz(REVEALING_SEEDS["operands_read_under_alpha_0"], excuses_inductor=False)
    assert "alpha=0" in fault and "return [v0]" in fault


def test_one_column_may_be_summed_in_another_order_but_not_in_fewer_bits():
    torch.manual_seed(0)
    a, b = torch.randn(1100, 32) * (torch.rand(1100, 32) > 0.5), torch.randn(32, 1)

    def fault_with(a_seen):
        backwards = sum(a_seen[:, i : i + 1] * b[i] for i in reversed(range(32)))
        return fault_of_values({"y": backwards}, lambda wide: {"y": a.to(wide or a.dtype) @ b.to(wide or b.dtype)})

    assert fault_with(a) is None
    assert fault_with(a.half().float())


def test_an_inputs_gradients_may_be_added_in_f32_under_autocast():
    """Only in bf16 do the two erfc tie, so that the second has a gradient, which is too small for a sum in bf16."""
    inputs = {"x0": torch.ones(1, 1), "x1": torch.tensor([[-20.0], [-3.0]]), "x2": torch.tensor([[64.0]])}
    lines = {"v0": "F.linear(x0, x1).erfc().amax(-1)", "v1": "F.linear(x0, x2)"}
    case = Case("cpu", inputs, lines, ("v0", "v1"), has_backward=True, autocast="bf16")
    traced = case.run(torch.compile(case.function(), backend="aot_eager"))
    assert not traced["x0.grad"].equal(case.run(case.function())["x0.grad"])
    assert fault_of(case, traced) is None
    assert fault_of(case, traced | {"x0.grad": traced["x0.grad"] + 0.03})
