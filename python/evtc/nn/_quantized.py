"""Layers with quantised weights: their arguments, and the order in which their programs run."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._error import Error
from .._operation import Overrides, gemm
from .._prepared import Prepared
from .._pytorch.tensors import refuse_second_gradients
from . import _expert_programs as programs
from ._arguments import TYPES, gating_of, require_shapes, require_tensor, require_types, routed_shapes
from ._checkpoint import Matrix, Tensors, read
from ._quantized_programs import decoding_of, inputs_of, linear, requantised
from ._rearrange import with_groups_in_runs, without_middle_zeros
from ._routing import Routing, route
from ._run import run

Inputs = dict[str, Tensor]


class _Layer(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Has no parameters or buffers, since a prepared tensor must not change."""

    def __init__(self, format: str, matrices: Sequence[Matrix], dtype: torch.dtype | None, options: Overrides) -> None:
        super().__init__()
        scales = matrices[0].tensors["scales"]
        self.format, self.device, self._options = format, scales.device, dict(options) if options else None
        self.dtype = _checked(dtype or (torch.float16 if scales.dtype == torch.float16 else torch.bfloat16))
        matrices = [without_middle_zeros(with_groups_in_runs(matrix)) for matrix in matrices]
        self._decodings = [decoding_of(matrix) for matrix in matrices]
        self._depths = [matrix.k for matrix in matrices]
        self._prepare([inputs_of(matrix) for matrix in matrices])

    def _write_programs(self, dtype: str, has_bias: Sequence[bool]) -> Sequence[str]:
        """Returns the forward one of each matrix."""
        raise NotImplementedError

    def _prepare(self, inputs: Sequence[Inputs]) -> None:
        texts = self._write_programs(TYPES[self.dtype], ["bias" in each for each in inputs])
        operations = [gemm(text, **self._options or {}) for text in texts]
        self._prepared: list[Prepared] = [f.prepare(**each) for f, each in zip(operations, inputs, strict=True)]
        self._repack()

    def _examples(self, which: int, rows: Tensor) -> dict[str, Any]:
        """The rest of a call's arguments, for one row."""
        return {"A": rows}

    def _repack(self) -> None:
        """Now, since the first call may be compiled or captured."""
        for which, (prepared, k) in enumerate(zip(self._prepared, self._depths, strict=True)):
            rows = torch.empty(1, k, dtype=self.dtype, device=self._inputs(which)["B"].device)
            if not (rows.is_meta or self._decodings[which].fp8_operands):  # which tensor cores read as they are
                prepared._repack(**self._examples(which, rows))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call, unused-ignore]
        self._repack()

    def _inputs(self, which: int) -> Inputs:
        """A matrix's prepared tensors, for the other programs that read it."""
        return dict(self._prepared[which]._held.fixed)

    def _run_with(self, which: int, text: str, /, **inputs: Any) -> Any:
        """Runs such a program, in whatever layout the tensors are."""
        layouts = self._prepared[which]._held.operation._options.get("repacked")
        return run(text, {**(self._options or {}), "repacked": layouts}, **inputs)

    def _run_transposed(self, which: int, text: str, /, **others: Any) -> Any:
        inputs = {name: tensor for name, tensor in self._inputs(which).items() if name != "bias"}
        if "order" in inputs:
            inputs["places"] = inputs.pop("order").argsort()
        return self._run_with(which, text, **others, **inputs)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "_Layer":
        """Serves `to`, `cuda`, `half` and the like. A new type changes the programs, and not the tensors."""
        like = fn(torch.empty(0, dtype=self.dtype, device=self.device))
        if (like.dtype, like.device) != (self.dtype, self.device):
            inputs = [prepared._originals() for prepared in self._prepared]
            inputs = [{name: tensor.to(like.device) for name, tensor in each.items()} for each in inputs]
            self.dtype, self.device = _checked(like.dtype), like.device
            self._prepare(inputs)
        return self

    def _activations(self, name: str, given: Tensor) -> Tensor:
        require_tensor(f"'{name}'", given, tuple(TYPES))
        if given.device != self.device:
            raise Error(f"'{name}' is on {given.device}, but the layer is on {self.device}")
        if given.dtype == self.dtype:
            return given
        if given.is_meta or not torch.is_autocast_enabled(given.device.type):
            raise Error(f"'{name}' is {given.dtype}, but the layer is {self.dtype}: convert either, as with to()")
        return given.to(self.dtype)


def _checked(dtype: torch.dtype) -> torch.dtype:
    if dtype not in TYPES:
        raise Error(f"'dtype' is {dtype}, but must be {' or '.join(map(str, TYPES))}")
    return dtype


class _Linear(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    @staticmethod
    def forward(ctx: Any, rows: Tensor, layer: "QuantizedLinear") -> Tensor:
        ctx.layer = layer
        result: Tensor = layer._prepared[0](rows)
        return result

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_gradients()
        return ctx.layer._run_transposed(0, ctx.layer._backward, A=seed), None


class QuantizedLinear(_Layer):
    """A linear layer, from the tensors that a checkpoint has for it, by the last part of their names.

    Several dicts, such as those of Q, K and V, make one layer whose outputs follow each other. `program` is what runs.

    - `bits`, `group_size`: the checkpoint's; by default 4 and 128. A group of -1 is all of k. Where there is a `g_idx`,
      it gives the groups.
    - `dtype`: the input's and the output's: f16, bf16 or f32. By default f16 if the scales are, and otherwise bf16.
      Under autocast the input is cast to it.
    """

    def __init__(
        self,
        tensors: Tensors | Sequence[Tensors],
        format: str,
        *,
        bits: int | None = None,
        group_size: int | None = None,
        dtype: torch.dtype | None = None,
        options: Overrides = None,
    ) -> None:
        matrix = read("tensors", tensors, format, bits, group_size, has_experts=False)
        super().__init__(format, [matrix], dtype, options)
        self.in_features, self.out_features = matrix.k, matrix.n

    def _write_programs(self, dtype: str, has_bias: Sequence[bool]) -> Sequence[str]:
        (decoding,) = self._decodings
        self.program = linear(decoding.product(dtype), dtype, has_bias[0])
        self._backward = linear(decoding.transposed_product(dtype), dtype, has_bias=False)
        return [self.program]

    def _rows(self, input: Tensor) -> Tensor:
        input = self._activations("input", input)
        if input.shape[-1:] != (self.in_features,):
            raise Error(f"'input' has the shape {tuple(input.shape)}, but must have (..., {self.in_features})")
        return input if input.dim() == 2 else input.reshape(-1, self.in_features)

    def forward(self, input: Tensor) -> Tensor:
        rows = self._rows(input)
        if rows.requires_grad and torch.is_grad_enabled():
            result: Tensor = _Linear.apply(rows, self)  # type: ignore[no-untyped-call, unused-ignore]
        else:
            result = self._prepared[0](rows)
        return result if input.dim() == 2 else result.view(*input.shape[:-1], self.out_features)

    def explain(self, input: Tensor) -> str:
        """The kernels that a call takes, and why."""
        return str(self._prepared[0].explain(self._rows(input)))

    def extra_repr(self) -> str:
        return f"{self.format!r}, in_features={self.in_features}, out_features={self.out_features}, dtype={self.dtype}"


class _Experts(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weights: Tensor, indices: Tensor, layer: "QuantizedExperts") -> Tensor:
        routing = route(indices, layer.num_experts)
        *activated, kept = layer._run_with(
            0, layer._keeping, **layer._up_inputs(hidden, indices, routing), **layer._inputs(0)
        )
        ctx.save_for_backward(weights, indices, kept, *routing)
        ctx.layer = layer
        return layer._down(activated, indices, weights, routing)

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_gradients()
        weights, indices, kept, ends, choices, tokens, rows = ctx.saved_tensors
        layer, options = ctx.layer, ctx.layer._options
        routed = {"weights": weights.flatten(), "ends": ends, "choices": choices, "tokens": tokens, "rows": rows}
        inputs = {**routed, **layer._gating.numbers}
        d_kept, d_weights, _ = layer._run_transposed(1, layer._through_down, A=seed, H=kept, **inputs)
        d_hidden, bias = None, layer._inputs(1).get("bias")
        if ctx.needs_input_grad[0]:
            d_hidden = layer._run_transposed(0, layer._through_up, A=d_kept, ends=ends, rows=rows)
        if ctx.needs_input_grad[1] and bias is not None:
            text = programs.down_bias_share(TYPES[seed.dtype])
            d_weights = run(text, options, A=seed, B=bias.to(seed.dtype).T, indices=indices, d_weights=d_weights)
        return d_hidden, d_weights if ctx.needs_input_grad[1] else None, None, None


class QuantizedExperts(_Layer):
    """What `experts` computes, from tensors as for QuantizedLinear that are stacked along a first dimension.

    `gate_up` may also be a pair: the gate's tensors, and the other half's. `programs` are the two that run.
    """

    def __init__(
        self,
        gate_up: Tensors | Sequence[Tensors],
        down: Tensors,
        format: str,
        *,
        bits: int | None = None,
        group_size: int | None = None,
        dtype: torch.dtype | None = None,
        activation: str = "silu",
        alpha: float = 1.702,
        limit: float | None = None,
        interleaved: bool = False,
        options: Overrides = None,
    ) -> None:
        self._gating = gating_of(activation, alpha, limit, interleaved)
        first = read("gate_up", gate_up, format, bits, group_size, has_experts=True)
        second = read("down", down, format, bits, group_size, has_experts=True)
        if interleaved and isinstance(gate_up, Sequence):
            raise Error("'gate_up' is a pair, so it cannot be interleaved")
        shape, expected = (first.experts, first.n, first.k), (second.experts, 2 * second.k, second.n)
        if shape != expected:
            raise Error(f"'gate_up' unpacks to the shape {shape}, but to suit 'down' it must have {expected}")
        if (place := first.tensors["codes"].device) != second.tensors["codes"].device:
            raise Error(f"'down' is on {second.tensors['codes'].device}, but 'gate_up' is on {place}")
        self.num_experts, self.hidden_size, self.width = second.experts or 0, second.n, second.k
        super().__init__(format, [first, second], dtype, options)

    def _write_programs(self, dtype: str, has_bias: Sequence[bool]) -> Sequence[str]:
        (up, down), gating = self._decodings, self._gating
        self._requantises = bool(down.fp8_operands) and self.width % 128 == 0
        ending = requantised(dtype, self.width) if self._requantises else ""
        first = partial(programs.up_projection, dtype, gating, has_bias[0], product=up.product, requantised=ending)
        second = down.quantised_product if self._requantises else down.product
        self.programs = (
            first(keeps=False),
            programs.sum_for_tokens(dtype, has_bias[1], is_weighted=True, product=second),
        )
        self._keeping = first(keeps=True)
        self._through_down = programs.activation_gradient(dtype, gating, down.transposed_product)
        self._through_up = programs.sum_for_tokens(dtype, False, is_weighted=False, product=up.transposed_product)
        return self.programs

    def _groups(self, which: int, indices: Tensor, routing: Routing) -> Inputs:
        experts = {"experts": indices.flatten()[routing.choices]} if self._decodings[which].is_reordered else {}
        return {"ends": routing.ends, **experts}

    def _up_inputs(self, hidden: Tensor, indices: Tensor, routing: Routing) -> dict[str, Any]:
        return {"A": hidden, "tokens": routing.tokens, **self._groups(0, indices, routing), **self._gating.numbers}

    def _down_inputs(self, activated: Sequence[Tensor], indices: Tensor, weights: Tensor, routing: Routing) -> Inputs:
        routed = {"weights": weights.flatten(), "choices": routing.choices, "rows": routing.rows}
        steps = {"steps": activated[1]} if self._requantises else {}
        return {"A": activated[0], **steps, **routed, **self._groups(1, indices, routing)}

    def _examples(self, which: int, rows: Tensor) -> dict[str, Any]:
        indices = rows.new_zeros(1, 1, dtype=torch.int64)
        routing = route(indices, self.num_experts)
        return (
            self._down_inputs([rows], indices, rows[:, :1], routing)
            if which
            else self._up_inputs(rows, indices, routing)
        )

    def _down(self, activated: Sequence[Tensor], indices: Tensor, weights: Tensor, routing: Routing) -> Tensor:
        result: Tensor = self._prepared[1](**self._down_inputs(activated, indices, weights, routing))
        return result

    def forward(self, hidden: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
        hidden = self._activations("hidden", hidden)
        tensors = {"hidden": hidden, "indices": indices, "weights": weights}
        require_types(tensors)
        require_shapes(
            tensors, routed_shapes(tensors, self.hidden_size), lambda: f"the layer's size {self.hidden_size}"
        )
        indices, weights = indices.reshape(-1, indices.shape[-1]), weights.reshape(-1, indices.shape[-1])
        rows = hidden.reshape(indices.shape[0], self.hidden_size)
        if torch.is_grad_enabled() and (rows.requires_grad or weights.requires_grad):
            result: Tensor = _Experts.apply(rows, weights, indices, self)  # type: ignore[no-untyped-call, unused-ignore]
        else:
            routing = route(indices, self.num_experts)
            activated = self._prepared[0](**self._up_inputs(rows, indices, routing))
            result = self._down(activated if self._requantises else [activated], indices, weights, routing)
        return result.view(hidden.shape)

    def extra_repr(self) -> str:
        sizes = f"num_experts={self.num_experts}, hidden_size={self.hidden_size}, width={self.width}"
        return f"{self.format!r}, {sizes}, dtype={self.dtype}"
