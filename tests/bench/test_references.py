"""The benchmark's PyTorch references accept the interpreter's results, and notice one wrong element."""

import pytest
from problems import Gemm, extents_text
from workload import load_workload, workload_names

torch = pytest.importorskip("torch", reason="the benchmark's references need PyTorch")

from compare import complaints, expected_outputs  # noqa: E402
from references import REFERENCES  # noqa: E402
from tensors import TensorSet  # noqa: E402

SMALL_SIZES = {"attention-scores": "2x40x40x64", "rope": "8x4096x64"}


def small_problem(name):
    problem = load_workload(name).problem
    if isinstance(problem, Gemm):
        return ["--gemm", SMALL_SIZES.get(name, "50x72x256")]
    return ["--input", extents_text((2, *(10, 9, 8)[: len(problem.pad)], problem.input[-1]))]


@pytest.mark.parametrize("name", workload_names())
def test_reference_agrees_with_the_interpreter(library, name):
    torch.manual_seed(0)
    workload = load_workload(name, small_problem(name))
    plan = workload.plan(library, "default")
    tensors = TensorSet.for_plan(plan, workload.problem, "cpu")
    expected = expected_outputs(REFERENCES[name], tensors.inputs, workload)

    tensors.spoil_outputs()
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
