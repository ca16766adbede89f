"""Products in groups: their inputs, their exact values, and the bare products beside them."""

import itertools
import math

import torch
from problems import Problem
from routing import choose_experts, sort_choices
from torch import Tensor

USUAL_CHOSEN = 8


def route_inputs(inputs: dict[str, Tensor], offsets: str, problem: Problem, tokens: int | None) -> None:
    """Overwrites the offsets, and any of `rows`, `w` and `back`, with one routing. `rows` picks among `tokens`."""
    experts = inputs[offsets].numel()
    count = problem.accum_shape[0] if inputs["B"].dim() == 3 else problem.terms
    chosen = math.ceil(count / tokens) if tokens else inputs["back"].shape[-1] if "back" in inputs else USUAL_CHOSEN
    chosen = min(chosen, max(experts // 2, 1))  # were all chosen, the groups would be even
    indices, weights = choose_experts(math.ceil(count / chosen), experts, chosen)
    ends, _, choices, back = sort_choices(indices.flatten()[:count], experts)
    rows = choices // chosen % (tokens or count)
    for name, values in {offsets: ends, "rows": rows, "w": weights.flatten()[choices], "back": back}.items():
        if name in inputs and inputs[name].numel() == len(values):
            inputs[name].copy_(values.view(inputs[name].shape))


def exact_ragged_product(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    """The offsets rise, and cover the extent."""
    parts = [slice(*bounds) for bounds in itertools.pairwise([0, *ends.tolist()])]
    if b.dim() == 2:
        return torch.stack([a[:, part].double() @ b[part].double() for part in parts])
    return torch.cat([a[part].double() @ matrix.double() for part, matrix in zip(parts, b, strict=True)])


def dense_operands(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Of one product with as many operations.

    A weight gradient is held to its forward product. With its own sizes, a dense one has too few tiles to fill a GPU.
    """
    if b.dim() == 3:
        return a, b[0]
    weight = torch.randn(len(a), b.shape[1], generator=torch.Generator().manual_seed(0))
    return b, weight.to(b).T
