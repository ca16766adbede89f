"""A mixture-of-experts layer: its arguments, and the order in which its programs run."""

from typing import Any

import torch
from torch import Tensor

from .._error import Error
from .._operation import Overrides
from .._pytorch.tensors import refuse_second_gradients, under_autocast
from . import _expert_programs as programs
from ._arguments import TYPES, gating_of, require_shapes, require_types, routed_shapes
from ._expert_programs import Gating
from ._routing import Routing, route
from ._run import run


def _forward(
    hidden: Tensor,
    gate_up: Tensor,
    down: Tensor,
    weights: Tensor,
    gate_up_bias: Tensor | None,
    down_bias: Tensor | None,
    routing: Routing,
    gating: Gating,
    options: Overrides,
    keeps: bool,
) -> tuple[Tensor, Tensor | None]:
    """Each expert's matrices are (inputs, outputs). Returns the result, and the pre-activation if it `keeps` that."""
    dtype, (ends, choices, tokens, rows) = TYPES[hidden.dtype], routing
    text = programs.up_projection(dtype, gating, gate_up_bias is not None, keeps)
    made = run(text, options, A=hidden, B=gate_up, bias=gate_up_bias, tokens=tokens, ends=ends, **gating.numbers)
    activated, kept = made if keeps else (made, None)
    text = programs.sum_for_tokens(dtype, down_bias is not None, is_weighted=True)
    routed = {"weights": weights.flatten(), "ends": ends, "choices": choices, "rows": rows}
    return run(text, options, A=activated, B=down, bias=down_bias, **routed), kept


def _matrix_gradient(
    by_token: Tensor, by_row: Tensor, reads_tokens: bool, by_columns: bool, routing: Routing, options: Overrides
) -> Tensor:
    """In the matrix's own order of storage, so that autograd need not copy it."""
    text = programs.matrix_gradient(TYPES[by_row.dtype], has_tokens_first=reads_tokens != by_columns)
    gradient: Tensor = run(text, options, A=by_token, B=by_row, tokens=routing.tokens, ends=routing.ends)
    return gradient.mT if by_columns else gradient


class _Experts(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        gate_up: Tensor,
        down: Tensor,
        weights: Tensor,
        gate_up_bias: Tensor | None,
        down_bias: Tensor | None,
        indices: Tensor,
        gating: Gating,
        options: Overrides,
    ) -> Tensor:
        routing = route(indices, gate_up.shape[0])
        result, kept = _forward(hidden, gate_up, down, weights, gate_up_bias, down_bias, routing, gating, options, True)
        ctx.save_for_backward(hidden, gate_up, down, weights, down_bias, indices, kept, *routing)
        ctx.gating, ctx.options = gating, options
        ctx.gate_up_by_columns, ctx.down_by_columns = gate_up.stride(1) == 1, down.stride(1) == 1
        return result

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_gradients()
        hidden, gate_up, down, weights, down_bias, indices, kept, ends, choices, tokens, rows = ctx.saved_tensors
        dtype, gating, options, wanted = TYPES[hidden.dtype], ctx.gating, ctx.options, ctx.needs_input_grad
        routing, weights = Routing(ends, choices, tokens, rows), weights.flatten()
        routed = {"weights": weights, "ends": ends, "choices": choices, "tokens": tokens, "rows": rows}
        text = programs.activation_gradient(dtype, gating)
        d_kept, d_weights, weighted = run(text, options, A=seed, B=down.mT, H=kept, **routed, **gating.numbers)
        d_hidden = d_gate_up = d_down = d_gate_up_bias = d_down_bias = None
        if wanted[2]:
            d_down = _matrix_gradient(seed, weighted, False, ctx.down_by_columns, routing, options)
        del weighted  # before the largest tensors are made
        if wanted[0]:
            text = programs.sum_for_tokens(dtype, has_bias=False, is_weighted=False)
            d_hidden = run(text, options, A=d_kept, B=gate_up.mT, ends=ends, rows=rows)
        if wanted[1]:
            d_gate_up = _matrix_gradient(hidden, d_kept, True, ctx.gate_up_by_columns, routing, options)
        if wanted[3] and down_bias is not None:
            text = programs.down_bias_share(dtype)
            d_weights = run(text, options, A=seed, B=down_bias.to(seed.dtype).T, indices=indices, d_weights=d_weights)
        if wanted[4]:
            ones = seed.new_ones((1, kept.shape[0]))
            d_gate_up_bias = run(programs.gate_up_bias_gradient(dtype), options, A=ones, B=d_kept, ends=ends)
        if wanted[5]:
            text = programs.down_bias_gradient(dtype)
            d_down_bias = run(
                text, options, A=weights.to(seed.dtype), B=seed, choices=choices, tokens=tokens, ends=ends
            )
        return d_hidden, d_gate_up, d_down, d_weights if wanted[3] else None, d_gate_up_bias, d_down_bias, *[None] * 3


def _require_shapes(tensors: dict[str, Tensor], transposed: bool) -> None:
    down = tensors["down"]
    if down.dim() != 3 or down.shape[0] == 0:
        raise Error(f"'down' must have a matrix for each of one or more experts, but its shape is {tuple(down.shape)}")
    count, size, width = (down.mT if transposed else down).shape
    expected = routed_shapes(tensors, size) | {
        "gate_up": (count, size, 2 * width) if transposed else (count, 2 * width, size),
        "gate_up_bias": (count, 2 * width),
        "down_bias": (count, size),
    }
    require_shapes(
        tensors,
        expected,
        lambda: (
            f"with transposed={transposed}, 'down' has {count} experts of width {width} for a hidden size of {size}"
        ),
    )


def experts(
    hidden: Tensor,
    gate_up: Tensor,
    down: Tensor,
    indices: Tensor,
    weights: Tensor,
    *,
    activation: str = "silu",
    alpha: float = 1.702,
    limit: float | None = None,
    interleaved: bool = False,
    transposed: bool = False,
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    options: Overrides = None,
) -> Tensor:
    """For each token, the sum of `weight * down[e] @ (activation(gate) * up)` over its chosen experts e.

    `gate` and `up` are the halves of `gate_up[e] @ hidden`, or if `interleaved` its even and odd elements.

    - `hidden`: (..., size), in f16, bf16 or f32. The result has its shape and type.
    - `gate_up`, `down`: (experts, 2 * width, size) and (experts, size, width), unless their matrices are `transposed`.
      They have `hidden`'s type; autocast casts all three.
    - `indices`, `weights`: (..., choices); i32 or i64, and floats. An expert that does not exist adds nothing and gives
      zero gradients, whatever its weight.
    - `activation`: "silu", "gelu", "gelu_tanh", "relu"; or "gpt_oss", for `gate * sigmoid(alpha * gate) * (up + 1)`.
    - `limit`: a bound on `gate` from above, and on `up` from both sides.
    - `gate_up_bias`, `down_bias`: (experts, 2 * width) and (experts, size).
    """
    gating = gating_of(activation, alpha, limit, interleaved)
    hidden, gate_up, down = under_autocast(hidden), under_autocast(gate_up), under_autocast(down)
    tensors = {"hidden": hidden, "gate_up": gate_up, "down": down, "indices": indices, "weights": weights}
    biases = {"gate_up_bias": gate_up_bias, "down_bias": down_bias}
    tensors |= {name: bias for name, bias in biases.items() if bias is not None}
    require_types(tensors)
    _require_shapes(tensors, transposed)
    if not transposed:
        gate_up, down = gate_up.mT, down.mT
    indices, weights = indices.reshape(-1, indices.shape[-1]), weights.reshape(-1, indices.shape[-1])
    arguments = (hidden.reshape(indices.shape[0], hidden.shape[-1]), gate_up, down, weights, gate_up_bias, down_bias)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors.values()):
        result: Tensor = _Experts.apply(*arguments, indices, gating, options)  # type: ignore[no-untyped-call, unused-ignore]
    else:
        result, _ = _forward(*arguments, route(indices, gate_up.shape[0]), gating, options, keeps=False)
    return result.view(hidden.shape)
