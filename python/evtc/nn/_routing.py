"""Sorts the tokens' choices of experts into rows, on the device."""

from typing import NamedTuple

import torch


class Routing(NamedTuple):
    """There is a row for each choice. Those of experts that do not exist lie past the last group."""

    ends: torch.Tensor  # of each expert's rows
    choices: torch.Tensor  # for each row, its place in the flattened indices
    tokens: torch.Tensor  # for each row
    rows: torch.Tensor  # for each choice, in the indices' shape


def route(indices: torch.Tensor, expert_count: int) -> Routing:
    keys = indices.flatten().clamp(-1, expert_count).int() % (expert_count + 1)
    keys, choices = keys.sort(stable=True)
    experts = torch.arange(expert_count, dtype=torch.int32, device=keys.device)
    ends = torch.searchsorted(keys, experts, right=True, out_int32=True)
    numbers = torch.arange(keys.shape[0], dtype=torch.int32, device=keys.device)
    rows = torch.empty_like(numbers).scatter_(0, choices, numbers)
    return Routing(ends, choices, choices // indices.shape[1], rows.view(indices.shape))
