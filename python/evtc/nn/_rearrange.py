"""What is done once to a checkpoint's matrix, so that a mainloop has less to do."""

import math

import torch
from torch import Tensor

from ._checkpoint import Matrix

_SHORTEST_RUN = 16  # of k with one scale, that a mainloop takes


def ones(bits: int) -> int:
    """A word with 1 in each code."""
    return 0xFFFFFFFF // ((1 << bits) - 1)


def without_middle_zeros(matrix: Matrix) -> Matrix:
    """GPTQ and AWQ store zero points for symmetric weights too."""
    word = ((1 << (matrix.bits - 1)) - matrix.format.zero_offset) * ones(matrix.bits)
    signed = (word ^ 1 << 31) - (1 << 31)
    if "zeros" not in matrix.tensors or not bool((matrix.tensors["zeros"] == signed).all()):
        return matrix
    return matrix._replace(tensors={role: tensor for role, tensor in matrix.tensors.items() if role != "zeros"})


def _picked(rows: Tensor, places: Tensor) -> Tensor:
    """The same places of every row of a matrix."""
    return rows.gather(-1, places.long().unsqueeze(-2).expand(*rows.shape[:-1], -1))


def _reordered(words: Tensor, order: Tensor, bits: int) -> Tensor:
    codes = words.contiguous().view(torch.uint8)
    if bits == 4:
        codes = torch.stack((codes & 15, codes >> 4), dim=-1).flatten(-2)
    codes = _picked(codes, torch.nn.functional.pad(order, (0, codes.shape[-1] - order.shape[-1])))
    return (codes[..., ::2] | codes[..., 1::2] << 4 if bits == 4 else codes).contiguous().view(torch.int32)


def with_groups_in_runs(matrix: Matrix) -> Matrix:
    """Sorts the inputs by their groups, if those then begin on multiples of 16. Adds the role `order` if any moved."""
    if "groups" not in matrix.tensors:
        return matrix
    tensors = dict(matrix.tensors)
    groups, order = tensors.pop("groups").sort(stable=True)
    run = math.gcd(*(groups.diff().nonzero()[:, -1].unique() + 1).tolist())
    if run % _SHORTEST_RUN:
        return matrix
    run = run or matrix.k
    for role in tensors.keys() & {"scales", "zeros"}:
        dim = matrix.axis(role, "G").dim
        tensors[role] = _picked(tensors[role].movedim(dim, -1), groups[..., ::run]).movedim(-1, dim).contiguous()
    if bool((order.diff() < 0).any()):
        dim = matrix.axis("codes", "k").dim
        tensors["codes"] = (
            _reordered(tensors["codes"].movedim(dim, -1), order, matrix.bits).movedim(-1, dim).contiguous()
        )
        tensors["order"] = order.int()
    return matrix._replace(group_size=run, tensors=tensors)
