"""Sorts the tokens' choices of experts into rows, on the device."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ._run import run

# So few are sorted by comparing all pairs, in two kernels where PyTorch takes ten. That is much of a decoding step.
_FEW_CHOICES, _MOST_EXPERTS = 1024, 1 << 14

# These have a column for each possible choice, and a product with no terms. The first has a row for each expert and
# then one for each choice, and counts the choices that come before it.
_PLACES = """indices: {type}
experts = size(0) - size(0, indices)
def rank(choice):
    expert = indices[choice]
    return cast(where((expert >= 0) & (expert < experts), expert, experts), i32) * size(1) + choice
own, other = index(0), index(1) + cast(accum, i32)
bound = where(own < experts, (own + 1) * size(1), rank(own - experts))
places: i32 = sum(where((other < size(0, indices)) & (rank(other) < bound), 1, 0), dim=1)"""

_CHOICES = """rows: i32[m]; chosen: i32
other = index(1) + cast(accum, i32)
found = sum(where(rows[other] == index(0), other, 0) * (other < size(0)), dim=1)
choices: i32 = found
tokens: i32 = found // chosen"""


class Routing(NamedTuple):
    """There is a row for each choice. Those of experts that do not exist lie past the last group."""

    ends: Tensor  # of each expert's rows
    choices: Tensor  # for each row, its place in the flattened indices
    tokens: Tensor  # for each row
    rows: Tensor  # for each choice, in the indices' shape


def _without_product(text: str, height: int, device: torch.device, **inputs: Any) -> Any:
    a, b = (torch.empty(shape, device=device) for shape in ((height, 0), (0, _FEW_CHOICES)))
    return run(text, {"fuse": "none"}, A=a, B=b, **inputs)


def _by_counting(indices: Tensor, expert_count: int) -> Routing:
    count, text = indices.numel(), _PLACES.format(type="i64" if indices.dtype == torch.int64 else "i32")
    places = _without_product(text, expert_count + count, indices.device, indices=indices.flatten())
    ends, rows = places[:expert_count], places[expert_count:]
    choices, tokens = _without_product(_CHOICES, count, indices.device, rows=rows, chosen=indices.shape[1])
    return Routing(ends, choices, tokens, rows.view(indices.shape))


def _by_sorting(indices: Tensor, expert_count: int) -> Routing:
    keys = indices.flatten().clamp(-1, expert_count).int() % (expert_count + 1)
    keys, choices = keys.sort(stable=True)
    experts = torch.arange(expert_count, dtype=torch.int32, device=keys.device)
    ends = torch.searchsorted(keys, experts, right=True, out_int32=True)
    numbers = torch.arange(keys.shape[0], dtype=torch.int32, device=keys.device)
    rows = torch.empty_like(numbers).scatter_(0, choices, numbers)
    choices = choices.int()
    return Routing(ends, choices, choices // indices.shape[1], rows.view(indices.shape))


def route(indices: Tensor, expert_count: int) -> Routing:
    count = indices.numel()
    are_few = statically_known_true(count > 0) and statically_known_true(count <= _FEW_CHOICES)
    return (_by_counting if are_few and expert_count <= _MOST_EXPERTS else _by_sorting)(indices, expert_count)
