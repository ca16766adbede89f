"""PyTorch tensors for a plan's signature."""

import math
from dataclasses import dataclass

import libevtc
import torch
from problems import Problem
from torch import Tensor

TORCH_TYPES = {
    "f32": torch.float32,
    "tf32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "i64": torch.int64,
    "i32": torch.int32,
    "i8": torch.int8,
    "u8": torch.uint8,
    "bool": torch.bool,
}
SCALARS = {"alpha": 1.5, "beta": 0.5, "gamma": 2.5}
OTHER_SCALARS = 3


def size_in_bytes(described: libevtc.Tensor) -> int:
    return math.prod(described.extents) * int(TORCH_TYPES[described.type_name].itemsize)


def empty(described: libevtc.Tensor, device: str) -> Tensor:
    dtype = TORCH_TYPES[described.type_name]
    return torch.empty_strided(described.extents, described.steps, dtype=dtype, device=device)


def random_input(described: libevtc.Tensor, n: int, k: int, device: str) -> Tensor:
    """Normal, with B scaled so that the product stays where activations bend. An i32 or i64 is a column's number."""
    if described.rank == 0:
        return empty(described, "cpu").fill_(SCALARS.get(described.label, OTHER_SCALARS))
    tensor = empty(described, device)
    if tensor.dtype in (torch.int32, torch.int64, torch.bool):
        return tensor.random_(2 if tensor.dtype == torch.bool else n)
    values = torch.randn(described.extents, device=device)
    if not tensor.is_floating_point():
        values = (32 * values).round().clamp(torch.iinfo(tensor.dtype).min, torch.iinfo(tensor.dtype).max)
    elif described.label == "B" and tensor.element_size() > 1:
        values /= math.sqrt(k)
    return tensor.copy_(values)


@dataclass(frozen=True)
class TensorSet:
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]

    @classmethod
    def for_plan(cls, plan: libevtc.Plan, problem: Problem, device: str) -> "TensorSet":
        k, n = problem.terms, problem.accum_shape[-1]
        return cls(
            {described.label: random_input(described, n, k, device) for described in plan.inputs},
            {described.label: empty(described, device) for described in plan.outputs},
        )

    def bind(self, plan: libevtc.Plan) -> list[libevtc.Tensor]:
        pairs = [(described, self.inputs[described.label]) for described in plan.inputs]
        pairs += [(described, self.outputs[described.label]) for described in plan.outputs]
        return [
            described.at(tensor.data_ptr(), libevtc.DEVICE if tensor.is_cuda else libevtc.HOST)
            for described, tensor in pairs
        ]


def spoil(outputs: dict[str, Tensor]) -> None:
    """So that an element that is never written cannot pass on an earlier result."""
    for output in outputs.values():
        output.fill_(math.nan if output.is_floating_point() else -1)
