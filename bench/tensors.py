"""PyTorch tensors for a plan's signature."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from plans import Described, Plan
from problems import Problem
from ragged import route_inputs
from roles import offsets_name, subscripts, weight_names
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


def random_input(described: Described, places: int, divisor: float, device: str) -> Tensor:
    """Normal, over `divisor` if it has 16 bits or more. An i32 or i64 is one of so many places."""
    if not described.shape:
        return empty(described, "cpu").fill_(SCALARS.get(described.name, OTHER_SCALARS))
    tensor = empty(described, device)
    if tensor.dtype in (torch.int32, torch.int64, torch.bool):
        return tensor.random_(2 if tensor.dtype == torch.bool else places)
    values = torch.randn(described.shape, device=device)
    if not tensor.is_floating_point():
        values = (32 * values).round().clamp(torch.iinfo(tensor.dtype).min, torch.iinfo(tensor.dtype).max)
    elif tensor.element_size() > 1:
        values /= divisor
    return tensor.copy_(values)


def distinct_slots(count: int, places: int) -> Tensor:
    """A repeated slot would have no one right value. Those that find no place are padding."""
    return torch.cat((torch.randperm(places)[:count], torch.full((max(count - places, 0),), -1)))


def index_uses(plan: Plan) -> list[tuple[Described, str]]:
    """Each tensor that is read or stored by index along its first axis, with the name of its indices."""
    tensors = {each.name: each for each in plan.inputs + plan.outputs}
    indices = {each.name for each in plan.inputs if each.type_name in ("i32", "i64")}
    return [(tensors[name], index) for name, index in subscripts(plan.text) if name in tensors and index in indices]


@dataclass(frozen=True)
class TensorSet:
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    slots: dict[str, Tensor]  # for each output that is stored by index, its indices among the inputs

    @classmethod
    def for_plan(cls, plan: Plan, problem: Problem, device: str) -> "TensorSet":
        """Weights are scaled so that the product stays where activations bend. An index is by default a column's."""
        uses, weights = index_uses(plan), weight_names(plan.text)
        inputs = {}
        for described in plan.inputs:
            extents = [indexed.shape[0] for indexed, index in uses if index == described.name]
            divisor = math.sqrt(problem.terms) if described.name in weights else 1
            places = min(extents, default=problem.accum_shape[-1])
            inputs[described.name] = tensor = random_input(described, places, divisor, device)
            if any(index == described.name and indexed in plan.outputs for indexed, index in uses):
                tensor.view(-1).copy_(distinct_slots(tensor.numel(), places))
        if (offsets := offsets_name(plan.text)) and offsets in inputs:
            tokens = min((indexed.shape[0] for indexed, index in uses if index == "rows"), default=None)
            route_inputs(inputs, offsets, problem, tokens)
        outputs = {described.name: empty(described, device) for described in plan.outputs}
        return cls(inputs, outputs, {indexed.name: inputs[index] for indexed, index in uses if indexed.name in outputs})

    @property
    def arguments(self) -> dict[str, Tensor]:
        """What a caller must bring."""
        return self.inputs | {name: self.outputs[name] for name in self.slots}

    def written(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """With each stored output cut down to what its slots hold, in their order."""
        return {name: each[self.slots[name]] if name in self.slots else each for name, each in outputs.items()}

    def stray_writes(self, outputs: dict[str, Tensor]) -> list[str]:
        """Complaints about stored outputs that were spoiled, and have since changed outside their slots."""
        found = []
        for name in self.slots.keys() & outputs.keys():
            output = outputs[name]
            changed = ~output.isnan() if output.is_floating_point() else output != -1
            changed[self.slots[name]] = False
            found += [f"{name} is wrong in {count} outside its slots"] if (count := int(changed.sum())) else []
        return sorted(found)

    def bind(self, plan: Plan) -> list[View]:
        pairs = [(described, self.inputs[described.name]) for described in plan.inputs]
        pairs += [(described, self.outputs[described.name]) for described in plan.outputs]
        return [described.at(tensor.data_ptr(), tensor.is_cuda) for described, tensor in pairs]


def spoil(outputs: dict[Any, Tensor]) -> None:
    """So that an element that is never written cannot pass on an earlier result."""
    for output in outputs.values():
        output.fill_(math.nan if output.is_floating_point() else -1)
