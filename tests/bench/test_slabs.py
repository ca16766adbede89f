"""A check in slabs accepts the interpreter's results, and notices one wrong element in any slab."""

import pytest
from small import small_workload
from workload import load_workload, resized, workload_names

torch = pytest.importorskip("torch", reason="the benchmark's references need PyTorch")

from references import REFERENCES  # noqa: E402
from slabs import has_slabs, slab_complaints  # noqa: E402
from tensors import TensorSet  # noqa: E402

EXTENT, THICKNESS = 5, 2
WORKLOADS = {
    each.name: resized(each, 0, 16 if each.name.startswith("experts-") else EXTENT)
    for each in map(small_workload, workload_names())
    if has_slabs(each)
}
WORKLOADS |= {
    "no batch": load_workload("attention-scores", ["--gemm", f"{EXTENT}x40x64"]),
    "a slab starts within a counter": load_workload("dropout-residual", ["--gemm", f"{EXTENT}x71x64"]),
    "m is n and k": load_workload("mlp-dgelu", ["--gemm", f"{EXTENT}x{EXTENT}x{EXTENT}"]),
}


@pytest.mark.parametrize("case", WORKLOADS)
def test_slabs_agree_with_the_interpreter(case):
    torch.manual_seed(0)
    workload = WORKLOADS[case]
    plan = workload.plan()
    tensors = TensorSet.for_plan(plan, workload.problem, "cpu")
    plan.interpret(tensors.bind(plan))

    def complaints():
        return slab_complaints(REFERENCES[workload.name], workload, plan, tensors, THICKNESS)

    assert complaints() == []
    for name, output in tensors.outputs.items():
        elements = (output[int(tensors.slots[name][-1])] if name in tensors.slots else output).view(-1)
        for index in (0, len(elements) // 2, -1):
            right = elements[index].clone()
            elements[index] = torch.nan if output.is_floating_point() else -1
            (complaint,) = complaints()
            assert complaint.startswith(f"{name} is wrong in 1 of")
            elements[index] = right
