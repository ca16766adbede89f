"""The order in which linear cross-entropy's programs run. Nothing here reads a tensor on the host."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .._operation import Overrides
from . import _loss_programs as programs
from ._arguments import TYPES
from ._loss_pieces import Piece
from ._loss_programs import BLOCK, LOWEST, UNITS, Form
from ._run import run


class Head(NamedTuple):
    """The last layer, or this rank's words of it."""

    input: Tensor  # (tokens, size)
    weight: Tensor
    bias: Tensor | None
    smoothing: float
    softcap: float | None
    group: Any  # a ProcessGroup, or None
    options: Overrides

    @property
    def form(self) -> Form:
        return Form(TYPES[self.input.dtype], self.bias is not None, self.softcap is not None, self.smoothing > 0)

    def operands(self, piece: Piece) -> dict[str, Any]:
        words = slice(piece.start, piece.stop)
        bias = None if self.bias is None else self.bias[words]
        return {"A": self.input, "B": self.weight[words].T, "bias": bias, "cap": self.softcap, "first": piece.start}

    def without_product(self, *shape: int) -> dict[str, Tensor]:
        """Operands that give an `accum` of zeros."""
        return {"A": self.input.new_empty((*shape[:-1], 0)), "B": self.input.new_empty((0, shape[-1]))}


class Rows(NamedTuple):
    """All that a token's gradient needs beside its logits."""

    target: Tensor  # in i32, among this rank's words, or else outside them
    peak: Tensor  # the largest logit
    share: Tensor  # that logit's probability
    entry: Tensor  # the gradient of the target's logit
    spread: Tensor  # what smoothing takes from each word's

    def inputs(self, form: Form) -> dict[str, Tensor | None]:
        return {**self._asdict(), "spread": self.spread if form.is_smoothed else None}


class Homes(NamedTuple):
    """Of the kept pieces."""

    store: Tensor
    gradient: Tensor | None = None

    def of(self, piece: Piece, tokens: int) -> Tensor:
        memory: Tensor = getattr(self, str(piece.home)).view(-1)
        return memory[piece.offset : piece.offset + tokens * piece.pitch].view(tokens, piece.pitch)[:, : piece.width]


def can_keep(smoothing: float, softcap: float | None) -> bool:
    """With both, a logit's gradient needs its exponential and the cap's slope apart, and only their product is kept."""
    return softcap is None or not smoothing


def _merged(left: Sequence[Tensor], right: Sequence[Tensor]) -> Sequence[Tensor]:
    """The statistics of two sets of words."""
    if not left:
        return right
    peak = torch.maximum(left[0], right[0])
    total = left[1] * (left[0] - peak).exp() + right[1] * (right[0] - peak).exp()
    return [peak, total, *(ours + theirs for ours, theirs in zip(left[2:], right[2:], strict=True))]


def _gathered(tensor: Tensor, group: Any) -> Tensor:
    every = tensor.new_empty((group.size(), *tensor.shape))
    dist.all_gather(list(every), tensor, group=group)
    return every


def _merged_across(statistics: Sequence[Tensor], group: Any) -> Sequence[Tensor]:
    """Every rank gets the same bits."""
    peaks, totals, *sums = _gathered(torch.stack(list(statistics)), group).unbind(1)
    peak = peaks.amax(0)
    return [peak, (totals * (peaks - peak).exp()).sum(0), *(each.sum(0) for each in sums)]


def _vocabulary(head: Head, target: Tensor) -> tuple[Any, Any]:
    """This rank's first word, and the number of all. They stay on the device."""
    if head.group is None:
        return 0, len(head.weight)
    counts = _gathered(target.new_full((1,), len(head.weight)), head.group)
    return counts[: head.group.rank()].sum(), counts.sum()


def _losses(head: Head, statistics: Sequence[Tensor], exists: Tensor, words: Any) -> tuple[Tensor, ...]:
    """And the floats of Rows. `peak` is never added to a logarithm, which huge logits would swallow."""
    peak, total, picked, *summed = statistics
    total = total.where(exists, torch.nan)
    logarithm = total.log()
    losses = (peak - picked) + logarithm
    entry, spread = torch.expm1(-losses), torch.zeros_like(peak)
    if head.smoothing:
        spread = (spread + head.smoothing) / words
        entry = (1 - head.smoothing) * entry + head.smoothing * (-losses).exp() - spread
        losses = (1 - head.smoothing) * losses + head.smoothing * ((peak - summed[0] / words) + logarithm)
    if head.softcap is not None:
        entry = entry * (1 - (picked / head.softcap).square())
    return losses, peak, total.reciprocal(), entry, spread


def forward(head: Head, target: Tensor, pieces: Sequence[Piece], homes: Homes) -> tuple[Tensor, Rows]:
    """Each token's loss, which is NaN if its target is no word. Leaves G in the kept pieces' homes."""
    form, tokens = head.form, len(target)
    first, words = _vocabulary(head, target)
    local = (target - first).clamp(-1, len(head.weight)).int()
    statistics: Sequence[Tensor] = []
    kept = []
    for piece, part in ((each, part) for each in pieces for part in each.parts()):
        inputs, offsets = head.operands(part) | {"target": local}, None
        home = homes.of(piece, tokens).narrow(1, part.start - piece.start, part.width) if piece.home else None
        if part.home:
            text = programs.statistics_and_exponentials(form)
            _, offsets, *found = run(text, head.options, **inputs, out={"E": home})
        else:
            found = run(programs.statistics(form), head.options, **inputs)
        kept += [] if home is None else [(part, home, offsets)]
        statistics = _merged(statistics, found)
    if not pieces:
        values = (LOWEST, 0, 0, 0)[: 3 + form.is_smoothed]
        statistics = [target.new_full((tokens,), value, dtype=torch.float32) for value in values]
    if head.group is not None:
        statistics = _merged_across(statistics, head.group)
    losses, *floats = _losses(head, statistics, (target >= 0) & (target < words), words)
    rows = Rows(local, *floats)
    for part, home, offsets in kept:
        if offsets is None:
            _gradient_from_product(head, rows, part, home)
        else:
            _gradient_from_exponentials(head, rows, part, home.unflatten(1, (-1, BLOCK)), offsets)
    return losses, rows


def _gradient_from_exponentials(head: Head, rows: Rows, piece: Piece, blocks: Tensor, offsets: Tensor) -> None:
    inputs = head.without_product(*blocks.shape) | rows.inputs(head.form) | {"offsets": offsets, "first": piece.start}
    run(programs.gradient_from_exponentials(head.form), head.options, **inputs, E=blocks, out=blocks)


def _gradient_from_product(head: Head, rows: Rows, piece: Piece, out: Tensor) -> None:
    inputs = head.operands(piece) | rows.inputs(head.form)
    run(programs.gradient_from_product(head.form), head.options, **inputs, out=out)


def _weighted_input(head: Head, ratios: Tensor, largest: Tensor) -> tuple[Tensor, Tensor]:
    """The input times the seed, as an operand and a scalar. Tokens with the largest seed are not rounded."""
    if head.input.dtype == torch.float16 and head.input.numel():  # a power of two lifts it clear of the denormals
        reach = (torch.linalg.vector_norm(head.input, torch.inf, dim=1) * ratios).abs().amax()
        lift = torch.exp2((15.0 - torch.frexp(reach).exponent.float()).clamp(0, 64))
        ratios, largest = ratios * lift, largest / lift
    text, operands = programs.weighted_rows(head.form.dtype), head.without_product(*head.input.shape)
    return run(text, head.options, **operands, X=head.input, factors=ratios), largest


def _recomputed(head: Head, rows: Rows, piece: Piece, scratch: Tensor) -> Tensor:
    out = Homes(scratch).of(piece._replace(home="store"), len(head.input))
    _gradient_from_product(head, rows, piece, out)
    return out


def _scratch(head: Head, pieces: Sequence[Piece], free: Tensor | None) -> Tensor:
    needed = len(head.input) * max((piece.pitch for piece in pieces if not piece.home), default=0)
    return free if free is not None and len(free) >= needed else head.input.new_empty(needed)


def _parameter_gradient(head: Head, like: Tensor, out: Tensor | None, piece: Piece, **inputs: Tensor) -> Tensor:
    """A piece's rows of `out`, or with no `out` the only piece's."""
    text = programs.parameter_gradient(head.form.dtype, TYPES[like.dtype])
    made: Tensor = run(text, head.options, **inputs, out=None if out is None else out[piece.start : piece.stop])
    return made if out is None else out


def backward(
    head: Head, rows: Rows, pieces: Sequence[Piece], homes: Homes, seed: Tensor, wanted: Sequence[bool], consumes: bool
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """The gradients of the input, the weight and the bias. If it `consumes` the homes, it writes over them.

    With one kept piece, it writes into no tensor that it did not make in the same step.
    """
    dtype, tokens, options = head.form.dtype, head.input.shape[0], head.options
    weight, bias = head.weight if wanted[1] else None, head.bias if wanted[2] else None
    d_input = d_weight = d_bias = weighted = None
    if weight is not None and len(pieces) != 1:
        d_weight = homes.gradient if consumes and homes.gradient is not None else weight.new_empty(weight.shape)
    if bias is not None and len(pieces) != 1:
        d_bias = bias.new_empty(bias.shape)
    if not pieces:
        d_weight, d_bias = (None if each is None else each.zero_() for each in (d_weight, d_bias))
        d_input = torch.zeros_like(head.input, dtype=torch.float32).contiguous() if wanted[0] else None
    elif wanted[1] or wanted[2]:
        largest = seed.abs().amax().clamp(min=torch.finfo(torch.float32).tiny)
        ratios = seed / largest
        if weight is not None:
            weighted, scale = _weighted_input(head, ratios, largest)
        if bias is not None:
            ones, bias_scale = (ratios * UNITS[dtype]).to(head.input.dtype), largest / UNITS[dtype]

    scratch = _scratch(head, pieces, homes.store if consumes else None)
    for piece in pieces:
        words, is_last = slice(piece.start, piece.stop), piece is pieces[-1]
        gradient = homes.of(piece, tokens) if piece.home else _recomputed(head, rows, piece, scratch)
        if bias is not None:
            d_bias = _parameter_gradient(head, bias, d_bias, piece, A=ones, B=gradient, scale=bias_scale)
        if weight is not None and weighted is not None:
            d_weight = _parameter_gradient(head, weight, d_weight, piece, A=gradient.T, B=weighted, scale=scale)
        if is_last:
            weighted = None  # before the input's gradient is made
        if wanted[0]:
            result = None if not is_last else dtype if head.group is None else "f32"
            text = programs.input_gradient(dtype, d_input is not None, result)
            inputs = {"Sum": d_input, "seed": seed if is_last else None}
            out = d_input if result in (None, "f32") else None
            d_input = run(text, options, A=gradient, B=head.weight[words], **inputs, out=out)
    if d_input is not None and head.group is not None:  # in f32: the target's share cancels against the other ranks'
        dist.all_reduce(d_input, group=head.group)
    return None if d_input is None else d_input.to(head.input.dtype), d_weight, d_bias
