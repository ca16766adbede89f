"""The benchmark's PyTorch references accept the interpreter's results, and notice one wrong element."""

import pytest
from small import small_workload
from workload import workload_names

torch = pytest.importorskip("torch", reason="the benchmark's references need PyTorch")

from compare import complaints, expected_outputs  # noqa: E402
from products import exact_accum  # noqa: E402
from references import REFERENCES, IndexOfSmallest  # noqa: E402
from tensors import TensorSet, spoil  # noqa: E402


@pytest.mark.parametrize("name", workload_names())
def test_reference_agrees_with_the_interpreter(name):
    torch.manual_seed(0)
    workload = small_workload(name)
    plan = workload.plan()
    tensors = TensorSet.for_plan(plan, workload.problem, "cpu")
    accum = exact_accum(workload, tensors.inputs)
    expected = expected_outputs(REFERENCES[name], accum, tensors.inputs, workload)

    spoil(tensors.outputs)
    assert len(complaints(expected, tensors.written(tensors.outputs))) == len(plan.outputs)
    plan.interpret(tensors.bind(plan))
    outputs = tensors.written(tensors.outputs)
    assert complaints(expected, outputs) == tensors.stray_writes(tensors.outputs) == []

    for output in outputs.values():
        elements = output.view(-1)
        largest = elements.double().nan_to_num(0, 0, 0).abs().argmax()
        elements[largest] *= 0.9 if output.is_floating_point() else 0
    found = complaints(expected, outputs)
    assert len(found) == len(plan.outputs)
    assert all("is wrong in 1 of" in complaint for complaint in found)


@pytest.mark.parametrize(
    ("places", "wrong"),
    [([3, 1, 2], 0), ([3, 2, 1], 0), ([1, 3, 2], 2), ([3, 1, 1], 1), ([3, 1, 0], 1), ([4, 1, 2], 1)],
)
def test_ranked_places_may_differ_only_among_near_ties(places, wrong):
    scores = torch.tensor([[5, 2, 2 + 1e-9, 1]], dtype=torch.float64)
    expected = expected_outputs(lambda accum, _: {"D": IndexOfSmallest(accum, 3)}, scores, {}, small_workload("router"))
    found = complaints(expected, {"D": torch.tensor([places], dtype=torch.int32)})
    assert [each.partition(",")[0] for each in found] == [f"D is wrong in {wrong} of 3"] * bool(wrong)
