"""The benchmark's PyTorch references accept the interpreter's results, and notice one wrong element."""

import pytest
from small import small_workload
from workload import workload_names

torch = pytest.importorskip("torch", reason="the benchmark's references need PyTorch")

from compare import complaints, expected_outputs  # noqa: E402
from products import exact_product  # noqa: E402
from references import REFERENCES  # noqa: E402
from tensors import TensorSet, spoil  # noqa: E402


@pytest.mark.parametrize("name", workload_names())
def test_reference_agrees_with_the_interpreter(name):
    torch.manual_seed(0)
    workload = small_workload(name)
    plan = workload.plan()
    tensors = TensorSet.for_plan(plan, workload.problem, "cpu")
    accum = exact_product(workload.problem, tensors.inputs["A"], tensors.inputs["B"])
    expected = expected_outputs(REFERENCES[name], accum, tensors.inputs, workload)

    spoil(tensors.outputs)
    assert len(complaints(expected, tensors.outputs)) == len(plan.outputs)
    plan.interpret(tensors.bind(plan))
    assert complaints(expected, tensors.outputs) == []

    for output in tensors.outputs.values():
        elements = output.view(-1)
        largest = elements.double().nan_to_num(0, 0, 0).abs().argmax()
        elements[largest] *= 0.9 if output.is_floating_point() else 0
    found = complaints(expected, tensors.outputs)
    assert len(found) == len(plan.outputs)
    assert all("is wrong in 1 of" in complaint for complaint in found)
