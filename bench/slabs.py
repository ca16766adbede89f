"""Checks a problem that is too large for one f64 reference, in slabs along accum's first axis.

A tensor that has that axis is cut with it. In the workloads, an output that lacks it is a sum over it.
What is stored by index is cut as its slots are.
"""

from dataclasses import replace

from compare import Expected, complaints, expected_outputs
from plans import Plan
from problems import Convolution
from products import RAGGED_OPERANDS, exact_product, operands_of
from ragged import exact_ragged_product
from references import Reference
from tensors import TensorSet
from torch import Tensor
from workload import Workload, resized


def has_slabs(workload: Workload) -> bool:
    """A weight gradient's first axis is not the batch, and a token's sum takes rows from every slab."""
    is_conv_wgrad = isinstance(workload.problem, Convolution) and workload.problem.kind == "wgrad"
    return not is_conv_wgrad and workload.name not in ("experts-down", "experts-wgrad")


def names_along_first_axis(workload: Workload, plan: Plan) -> set[str]:
    """Those that shrink with it. Equal extents would not tell, since m may be n or k."""
    shorter = resized(workload, 0, workload.problem.accum_shape[0] - 1).plan()
    pairs = zip(plan.inputs + plan.outputs, shorter.inputs + shorter.outputs, strict=True)
    return {whole.name for whole, part in pairs if whole.shape != part.shape}


def added(total: Expected | None, part: Expected) -> Expected:
    return replace(part, values=total.values + part.values, drift=total.drift + part.drift) if total else part


def ragged_slab_complaints(reference: Reference, workload: Workload, tensors: TensorSet, thickness: int) -> list[str]:
    """For epilogues that read only accum."""
    a, b = operands_of(workload, tensors.inputs)
    for start in range(0, len(a), thickness):
        rows = slice(start, start + thickness)
        accum = exact_ragged_product(a[rows], b, (tensors.inputs["ends"] - start).clamp(0, thickness))
        outputs = {name: output[rows] for name, output in tensors.outputs.items()}
        if faults := complaints(expected_outputs(reference, accum, {}, workload, start=start), outputs):
            return [f"{fault}, in the slab from {start}" for fault in faults]
    return []


def slab_complaints(
    reference: Reference, workload: Workload, plan: Plan, tensors: TensorSet, thickness: int
) -> list[str]:
    if workload.name in RAGGED_OPERANDS:
        return ragged_slab_complaints(reference, workload, tensors, thickness)
    along = names_along_first_axis(workload, plan) | tensors.slots.keys()
    written = tensors.written(tensors.outputs)

    def cut(named: dict[str, Tensor], start: int) -> dict[str, Tensor]:
        return {name: tensor[start : start + thickness] for name, tensor in named.items() if name in along}

    sums: dict[str, Expected] = {}
    for start in range(0, workload.problem.accum_shape[0], thickness):
        inputs, outputs = tensors.inputs | cut(tensors.inputs, start), cut(written, start)
        a, b = operands_of(workload, inputs)
        accum = exact_product(resized(workload, 0, len(a)).problem, a, b)
        expected = expected_outputs(reference, accum, inputs, workload, start=start)
        if faults := complaints({name: each for name, each in expected.items() if name in along}, outputs):
            return [f"{fault}, in the slab from {start}" for fault in faults]
        sums = {name: added(sums.get(name), each) for name, each in expected.items() if name not in along}
    return complaints(sums, {name: tensor for name, tensor in written.items() if name not in along})
