"""The programs of a mixture-of-experts layer. They read a Routing's tensors by their names.

The backward ones are written out rather than derived, since they cross the forward calls' border: the gradient of the
second product finishes that of the first one's epilogue, so that neither the activation nor the experts' results need
be kept. `dtype` is the operands' type. It is declared, so that autocast leaves them alone.
"""

from collections.abc import Callable
from typing import NamedTuple

# From the type, and any subscript that picks A's rows: the statements that give `product`.
Product = Callable[[str, str], str]

# Of `gate` and `up`: the value, and from its gradient `d`, theirs.
ACTIVATIONS = {
    "silu": ("silu(gate) * up", "dsilu(d * up, gate)", "d * silu(gate)"),
    "gelu": ("gelu(gate) * up", "dgelu(d * up, gate)", "d * gelu(gate)"),
    "gelu_tanh": ("gelu_tanh(gate) * up", "dgelu_tanh(d * up, gate)", "d * gelu_tanh(gate)"),
    "relu": ("relu(gate) * up", "drelu(d * up, gate)", "d * relu(gate)"),
    "gpt_oss": (
        "gate * sigmoid(alpha * gate) * (up + 1)",
        "dsilu(d * (up + 1), alpha * gate)",
        "d * gate * sigmoid(alpha * gate)",
    ),
}

# Each row's routing weight, as a column. Rows of no expert have 0, whatever weight they were given.
_SCALE = "scale = where(index(0, choices) < ends[-1], weights[choices], 0.0)[:, None]"


class Gating(NamedTuple):
    activation: str
    alpha: float | None  # None unless the activation reads it
    limit: float | None
    interleaved: bool

    @property
    def numbers(self) -> dict[str, float]:
        return {name: value for name, value in (("alpha", self.alpha), ("limit", self.limit)) if value is not None}


def _operands(dtype: str) -> str:
    return f"A: {dtype}; B: {dtype}"


def _plain(dtype: str, rows: str) -> str:
    return f"{_operands(dtype)}\nproduct = matmul(A{rows}, B, offsets=ends)"


def _activate(gating: Gating) -> str:
    """From the pre-activation H to `value`."""
    bounded = "raw_gate, raw_up" if gating.limit is None else "minimum(raw_gate, limit), clamp(raw_up, -limit, limit)"
    return f"""
raw_gate, raw_up = {"deinterleave(H)" if gating.interleaved else "chunk(H, 2)"}
gate, up = {bounded}
value = {ACTIVATIONS[gating.activation][0]}"""


def _plus_bias(has_bias: bool) -> str:
    return " + bias[group_index()]" if has_bias else ""


def up_projection(
    dtype: str, gating: Gating, has_bias: bool, keeps: bool, product: Product = _plain, requantised: str = ""
) -> str:
    """H is rounded even if it is not kept, so that training and inference give the same bits.

    `requantised` gives D and its `steps` from `value`, if the next product takes those.
    """
    return f"""{product(dtype, "[tokens]")}
H: {dtype} = product{_plus_bias(has_bias)}{_activate(gating)}
{requantised or f"D: {dtype} = value"}
return D{", steps" if requantised else ""}{", H" if keeps else ""}"""


def sum_for_tokens(dtype: str, has_bias: bool, is_weighted: bool, product: Product = _plain) -> str:
    """The down projection, and without weights the gradient of the layer's input."""
    return f"""{product(dtype, "")}
{_SCALE if is_weighted else "scale = 1"}
Y: {dtype} = (product{_plus_bias(has_bias)}) * scale
D: {dtype} = sum(Y[rows], dim=1)
return D"""


def activation_gradient(dtype: str, gating: Gating, product: Product = _plain) -> str:
    """From the gradient of the layer's output: those of H and the routing weights, and the weighted activation."""
    _, of_gate, of_up = ACTIVATIONS[gating.activation]
    if gating.limit is not None:
        of_gate, of_up = f"where(raw_gate <= limit, {of_gate}, 0.0)", f"where(abs(raw_up) <= limit, {of_up}, 0.0)"
    return f"""{product(dtype, "[tokens]")}
{_SCALE}{_activate(gating)}
d = product * scale
d_H: {dtype} = {f"interleave({of_gate}, {of_up})" if gating.interleaved else f"concat(({of_gate}, {of_up}), dim=-1)"}
d_weights: f32 = sum(product * value, dim=1)[rows]
weighted: {dtype} = value * scale
return d_H, d_weights, weighted"""


def matrix_gradient(dtype: str, has_tokens_first: bool) -> str:
    """For each expert, the sum of the outer products of its rows of B and its tokens' rows of A."""
    factors = "transpose(A[tokens]), B" if has_tokens_first else "transpose(B), A[tokens]"
    return f"{_operands(dtype)}\nD: {dtype} = matmul({factors}, offsets=ends)"


def gate_up_bias_gradient(dtype: str) -> str:
    """A is a row of ones."""
    return f"{_operands(dtype)}\nD: f32 = matmul(A, B, offsets=ends)[:, 0]"


def down_bias_gradient(dtype: str) -> str:
    """A holds the routing weights, flattened."""
    return f"{_operands(dtype)}\nD: f32 = matmul(transpose(B[tokens]), A[choices][:, None], offsets=ends)[..., 0]"


def down_bias_share(dtype: str) -> str:
    """Adds to the routing weights' gradient what they get through the chosen experts' biases, which are B's columns."""
    return f"""{_operands(dtype)}
exists = (indices >= 0) & (indices < size(1))
D: f32 = d_weights + where(exists, take_along_axis(accum, indices, 1), 0.0)"""
