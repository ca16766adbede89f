"""Linear cross-entropy: its arguments, its reductions, and its place in autograd."""

import math
from typing import Any

import torch
from torch import Tensor

from .._error import Error
from .._operation import Overrides
from .._pytorch.tensors import is_intercepted, needs_gradient, refuse_second_gradients, under_autocast
from . import _loss_steps as steps
from ._arguments import TYPES, require_tensor
from ._loss_op import traced_losses
from ._loss_pieces import consumed_pieces, lasting_pieces
from ._loss_steps import Head, Homes, Rows

DEFAULT_MEMORY = 2 << 30
_REDUCTIONS = ("mean", "sum", "none")


class _Losses(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """Unlike an operator, it can keep logits in the memory that it will return as the weight's gradient."""

    @staticmethod
    def forward(
        ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, head: Head, room: int
    ) -> Tensor:
        (tokens, size), words = input.shape, len(weight)
        if steps.can_keep(head.smoothing, head.softcap):
            pieces = consumed_pieces(tokens, words, size, room, has_gradient=ctx.needs_input_grad[1])
        else:
            pieces = lasting_pieces(tokens, words, room, store=0)
        store = input.new_empty(tokens * sum(piece.pitch for piece in pieces if piece.home == "store"))
        lends = any(piece.home == "gradient" for piece in pieces)
        homes = Homes(store, weight.new_empty(weight.shape) if lends else None)
        losses, rows = steps.forward(head, target, pieces, homes)
        ctx.save_for_backward(input, weight, bias, *homes, *rows)
        ctx.settings, ctx.pieces = head[3:], pieces
        return losses

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_gradients()
        input, weight, bias, store, gradient, *rows = ctx.saved_tensors
        head, homes = Head(input, weight, bias, *ctx.settings), Homes(store, gradient)
        consumes = not torch._C._autograd._get_current_graph_task_keep_graph()
        gradients = steps.backward(head, Rows(*rows), ctx.pieces, homes, seed, ctx.needs_input_grad, consumes)
        return *gradients, None, None, None


def _token_losses(head: Head, target: Tensor, memory: int) -> Tensor:
    learned = {"input": head.input, "weight": head.weight, "bias": head.bias}
    trains, room = needs_gradient(learned, {}), memory // head.input.element_size()
    if torch.compiler.is_compiling() or is_intercepted([*learned.values(), target]):
        return traced_losses(head, target, memory, trains and steps.can_keep(head.smoothing, head.softcap))
    if trains:
        losses: Tensor = _Losses.apply(*learned.values(), target, head, room)  # type: ignore[no-untyped-call, unused-ignore]
        return losses
    pieces = lasting_pieces(len(target), len(head.weight), room, store=0)
    return steps.forward(head, target, pieces, Homes(head.input.new_empty(0)))[0]


def _require_tensors(input: Tensor, weight: Tensor, target: Tensor, bias: Tensor | None, is_split: bool) -> None:
    tensors = {"input": input, "weight": weight, "target": target} | ({} if bias is None else {"bias": bias})
    for name, tensor in tensors.items():
        require_tensor(
            f"'{name}'", tensor, (torch.int64, torch.int32, torch.uint8) if name == "target" else tuple(TYPES)
        )
        if tensor.device != input.device:
            raise Error(f"'{name}' is on {tensor.device}, but 'input' is on {input.device}")
    if weight.dtype != input.dtype:
        raise Error(f"'weight' is {weight.dtype}, but 'input' is {input.dtype}")
    if weight.dim() != 2 or not (is_split or weight.shape[0]):
        raise Error(f"'weight' must have a row for each of one or more words, but its shape is {tuple(weight.shape)}")
    expected = {"input": (*input.shape[:-1], weight.shape[1]), "target": input.shape[:-1], "bias": weight.shape[:1]}
    for name, shape in expected.items():
        if name in tensors and tuple(tensors[name].shape) != tuple(shape):
            raise Error(
                f"'{name}' has the shape {tuple(tensors[name].shape)}, but must have {tuple(shape)}: "
                f"'input' is {tuple(input.shape)}, and 'weight' is {tuple(weight.shape)}"
            )


def _require_settings(reduction: str, label_smoothing: float, softcap: float | None, memory: int) -> None:
    if reduction not in _REDUCTIONS:
        raise Error(f"there is no reduction {reduction!r}; linear_cross_entropy has {', '.join(_REDUCTIONS)}")
    if not 0 <= label_smoothing <= 1:
        raise Error(f"'label_smoothing' must be between 0 and 1, not {label_smoothing}")
    if softcap is not None and not 0 < softcap < math.inf:
        raise Error(f"'softcap' must be positive and finite, or None, not {softcap}")
    if not 0 <= memory < math.inf:
        raise Error(f"'memory' must be a number of bytes, not {memory}")


def linear_cross_entropy(
    input: Tensor,
    weight: Tensor,
    target: Tensor,
    bias: Tensor | None = None,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    memory: int = DEFAULT_MEMORY,
    group: Any = None,
    options: Overrides = None,
) -> Tensor:
    """PyTorch's `cross_entropy(linear(input, weight, bias), target)` over the last dimension, from f32 logits, in f32.

    - `input`, `weight`: (..., size) and (words, size), in one of f16, bf16 and f32. Autocast casts both.
    - `target`: (...), in i64, i32 or u8. One that is neither a word nor `ignore_index` gives NaN, in its loss and in
      the gradients.
    - `bias`: (words,), in any of those floats. -inf masks a word.
    - `reduction`: to weight tokens or classes, multiply the losses of "none".
    - `softcap`: makes each logit z `softcap * tanh(z / softcap)`.
    - `memory`: the bytes that logits may take beside the gradients; 2 GiB by default, and at least what 256 words need.
    - `group`: a process group whose ranks each hold some rows of `weight` and `bias`, in the ranks' order. All pass the
      same `input` and `target`, and get the whole loss and the whole gradient of `input`.
    """
    input, weight = under_autocast(input), under_autocast(weight)
    _require_tensors(input, weight, target, bias, is_split=group is not None)
    _require_settings(reduction, label_smoothing, softcap, memory)
    words = target.reshape(-1).long()
    counts = words != ignore_index
    rows, cap = input.reshape(words.shape[0], input.shape[-1]), None if softcap is None else float(softcap)
    head = Head(rows, weight, bias, float(label_smoothing), cap, group, options)
    losses = _token_losses(head, words.where(counts, 0), int(memory)).where(counts, 0.0)
    if reduction == "none":
        return losses.view(target.shape)
    return losses.sum() if reduction == "sum" else losses.sum() / counts.sum()
