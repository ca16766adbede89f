"""Linear cross-entropy as two pure operators, for when PyTorch traces or intercepts it.

They hide the pieces, so that a graph serves any number of tokens and no compiler copies what is updated in place.
If all logits are kept, the backward pass has nothing to hide, and a compiler that sees it frees the input sooner.
"""

import json
from typing import Any

import torch
from torch import Tensor

from .._pytorch.inductor import shorten_fallback_log
from .._pytorch.tensors import refuse_second_gradients
from . import _loss_steps as steps
from ._loss_pieces import all_logits, lasting_pieces, lasting_store
from ._loss_steps import Head, Homes, Rows


def _head(input: Tensor, weight: Tensor, bias: Tensor | None, settings: str) -> tuple[Head, int]:
    """And the room, in elements."""
    smoothing, softcap, memory, group, options = json.loads(settings)
    group = group and torch.distributed.distributed_c10d._resolve_process_group(group)
    head = Head(
        input.detach(), weight.detach(), bias if bias is None else bias.detach(), smoothing, softcap, group, options
    )
    return head, memory // input.element_size()


def _new_store(input: Tensor, weight: Tensor, settings: str, keeps: bool) -> Tensor:
    room = json.loads(settings)[2] // input.element_size()
    size = lasting_store(input.shape[0], weight.shape[0], room) if keeps else 0
    return input.new_empty((torch.sym_max(size, 2),))  # or PyTorch would guard against sizes of 0 and 1


def _forward(
    input: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, settings: str, keeps: bool
) -> list[Tensor]:
    """The losses, the store, and Rows."""
    (head, room), store = _head(input, weight, bias, settings), _new_store(input, weight, settings, keeps)
    losses, rows = steps.forward(head, target, lasting_pieces(len(input), len(weight), room, len(store)), Homes(store))
    return [losses, store, *rows]


def _infer_forward(
    input: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, settings: str, keeps: bool
) -> list[Tensor]:
    losses, *floats = (target.new_empty(target.shape, dtype=torch.float32) for _ in Rows._fields)
    local = target.new_empty(target.shape, dtype=torch.int32)
    return [losses, _new_store(input, weight, settings, keeps), local, *floats]


def _backward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    saved: list[Tensor],
    seed: Tensor,
    settings: str,
    wanted: list[bool],
) -> list[Tensor]:
    """Only the gradients that are wanted."""
    (head, room), (store, *rows) = _head(input, weight, bias, settings), saved
    pieces = lasting_pieces(len(input), len(weight), room, len(store))
    gradients = steps.backward(head, Rows(*rows), pieces, Homes(store), seed, wanted, consumes=False)
    return [gradient for gradient in gradients if gradient is not None]


def _infer_backward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    saved: list[Tensor],
    seed: Tensor,
    settings: str,
    wanted: list[bool],
) -> list[Tensor]:
    tensors = zip((input, weight, bias), wanted, strict=True)
    return [tensor.new_empty(tensor.shape) for tensor, is_wanted in tensors if is_wanted and tensor is not None]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.save_for_backward(*inputs[:3], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.settings = inputs[4]


def _keeps_all(input: Tensor, weight: Tensor, store: Tensor, settings: str) -> bool:
    sizes = (input.shape[0], weight.shape[0], store.shape[0])
    is_known = all(isinstance(size, int) and size for size in sizes) and not json.loads(settings)[3]
    return is_known and all_logits(*sizes[:2]) == sizes[2]


def _differentiate(ctx: Any, seeds: list[Tensor]) -> tuple[Tensor | None, ...]:
    refuse_second_gradients()
    input, weight, bias, *saved = ctx.saved_tensors
    wanted = [seeds[0] is not None and bool(each) for each in ctx.needs_input_grad[:3]]
    backward = _backward if _keeps_all(input, weight, saved[0], ctx.settings) else _BACKWARD
    made = backward(input, weight, bias, saved, seeds[0], ctx.settings, wanted) if any(wanted) else []
    return *(made.pop(0) if is_wanted else None for is_wanted in wanted), None, None, None


_FORWARD = torch.library.custom_op("evtc::token_losses", _forward, mutates_args=())
_BACKWARD = torch.library.custom_op("evtc::token_losses_backward", _backward, mutates_args=())
_FORWARD.register_fake(_infer_forward)
_BACKWARD.register_fake(_infer_backward)
_FORWARD.register_autograd(_differentiate, setup_context=_save)
shorten_fallback_log()


def _spell(*settings: Any) -> str:
    return json.dumps(settings)


torch.compiler.assume_constant_result(_spell)


def traced_losses(head: Head, target: Tensor, memory: int, keeps: bool) -> Tensor:
    group = None if head.group is None else head.group.group_name
    guard = torch.fx.experimental.symbolic_shapes.guard_scalar
    softcap = None if head.softcap is None else guard(head.softcap)
    settings = _spell(guard(head.smoothing), softcap, guard(memory), group, head.options)
    losses: Tensor = torch.ops.evtc.token_losses(head.input, head.weight, head.bias, target, settings, keeps)[0]
    return losses
