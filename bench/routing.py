"""Sends tokens to experts as a trained router does: unevenly, and each token to different ones."""

from typing import NamedTuple

import torch
from torch import Tensor

SEED = 22  # 8,192 tokens that choose 8 of 128 experts then give each about 130 to 2,200 rows
SPREAD = 0.62  # of the logarithm of an expert's popularity


def choose_experts(tokens: int, experts: int, chosen: int, seed: int = SEED) -> tuple[Tensor, Tensor]:
    """Each token's experts, and weights for them that sum to 1. They are drawn on the host, so alike on any GPU."""
    generator = torch.Generator().manual_seed(seed)
    popularity = SPREAD * torch.randn(experts, generator=generator)
    gumbel = -(-torch.rand(tokens, experts, generator=generator).log()).log()
    scores, indices = (popularity + gumbel).topk(chosen)
    return indices, scores.softmax(dim=-1)


class Sorted(NamedTuple):
    """A row for each choice, in the order of the experts."""

    ends: Tensor  # of each expert's rows
    experts: Tensor  # for each row
    choices: Tensor  # for each row, its place among the choices
    back: Tensor  # for each choice, its row


def sort_choices(indices: Tensor, experts: int) -> Sorted:
    keys, choices = indices.flatten().int().sort(stable=True)
    numbers = torch.arange(experts, dtype=torch.int32, device=keys.device)
    ends = torch.searchsorted(keys, numbers, right=True, out_int32=True)
    back = torch.empty_like(choices).scatter_(0, choices, torch.arange(len(keys), device=keys.device))
    return Sorted(ends, keys, choices, back)
