"""PyTorch tensors for a plan's signature."""

import math
from dataclasses import dataclass

import torch
from plans import Described, Plan
from problems import Problem
from torch import Tensor

from evtc._arrays import View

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


def size_in_bytes(described: Described) -> int:
    return math.prod(described.shape) * int(TORCH_TYPES[described.type_name].itemsize)


def empty(described: Described, device: str) -> Tensor:
    dtype = TORCH_TYPES[described.type_name]
    return torch.empty_strided(described.shape, described.strides, dtype=dtype, device=device)


def random_input(described: Described, n: int, k: int, device: str) -> Tensor:
    """Normal, with B scaled so that the product stays where activations bend. An i32 or i64 is a column's number."""
    if not described.shape:
        return empty(described, "cpu").fill_(SCALARS.get(described.name, OTHER_SCALARS))
    tensor = empty(described, device)
    if tensor.dtype in (torch.int32, torch.int64, torch.bool):
        return tensor.random_(2 if tensor.dtype == torch.bool else n)
    values = torch.randn(described.shape, device=device)
    if not tensor.is_floating_point():
        values = (32 * values).round().clamp(torch.iinfo(tensor.dtype).min, torch.iinfo(tensor.dtype).max)
    elif described.name == "B" and tensor.element_size() > 1:
        values /= math.sqrt(k)
    return tensor.copy_(values)


@dataclass(frozen=True)
class TensorSet:
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]

    @classmethod
    def for_plan(cls, plan: Plan, problem: Problem, device: str) -> "TensorSet":
        k, n = problem.terms, problem.accum_shape[-1]
        return cls(
            {described.name: random_input(described, n, k, device) for described in plan.inputs},
            {described.name: empty(described, device) for described in plan.outputs},
        )

    def bind(self, plan: Plan) -> list[View]:
        pairs = [(described, self.inputs[described.name]) for described in plan.inputs]
        pairs += [(described, self.outputs[described.name]) for described in plan.outputs]
        return [described.at(tensor.data_ptr(), tensor.is_cuda) for described, tensor in pairs]


def spoil(outputs: dict[str, Tensor]) -> None:
    """So that an element that is never written cannot pass on an earlier result."""
    for output in outputs.values():
        output.fill_(math.nan if output.is_floating_point() else -1)
