"""The programs that multiply by a quantised matrix, or by one for each expert."""

from typing import NamedTuple

from torch import Tensor

from ._checkpoint import Matrix
from ._formats import FP8
from ._rearrange import ones


class Decoding(NamedTuple):
    """How programs read a matrix. Its methods give the statements that make `product`."""

    weight: str  # statements that give W, of (k, n), and any `factor` for its columns
    has_factor: bool
    is_reordered: bool  # row i of W is for the input order[i]
    has_experts: bool
    fp8_operands: str  # statements that give the operands and their scales, where tensor cores multiply the codes

    def _matmul(self, arguments: str) -> str:
        return f"matmul({arguments}{', offsets=ends' if self.has_experts else ''})"

    def product(self, dtype: str, rows: str = "") -> str:
        """With experts and an order, it reads each row's expert from `experts`."""
        if self.fp8_operands:
            arguments = f"quantised{rows}, {FP8.codes}, scale_a=steps{rows}, scale_b={FP8.scales}"
            return f"A: {dtype}\n{self.fp8_operands}\nproduct = {self._matmul(arguments)}"
        left = f"A{rows}"
        if self.is_reordered:
            left = f"take_along_axis({left}, order[experts])" if self.has_experts else f"{left}[:, order]"
        product = self._matmul(f"{left}, cast(W, {dtype})")
        if self.has_factor:
            product += " * factor[group_index()]" if self.has_experts else " * factor"
        return f"A: {dtype}\n{self.weight}\nproduct = {product}"

    def quantised_product(self, _dtype: str, _rows: str = "") -> str:
        """For fp8, where A has been quantised already."""
        return f"product = {self._matmul(f'A, {FP8.codes}, scale_a=transpose(steps), scale_b={FP8.scales}')}"

    def transposed_product(self, dtype: str, rows: str = "") -> str:
        """For gradients. `places` undoes the order. The factor goes into W, since in A it would underflow f16."""
        weight = "W * factor[..., None, :]" if self.has_factor else "W"
        if self.is_reordered:
            weight = f"take_along_axis({weight}, places[..., None], -2)"
        return f"A: {dtype}\n{self.weight}\nproduct = {self._matmul(f'A{rows}, transpose(cast({weight}, {dtype}))')}"


def linear(product: str, dtype: str, has_bias: bool) -> str:
    return f"{product}\nD: {dtype} = product{' + bias' if has_bias else ''}"


def _steps(x: str, k: int) -> str:
    """DeepSeek's scales for activations, of which `x` has whole blocks."""
    return f"maximum(max(reshape(abs({x}), (size(0, {x}), {-(-k // 128)}, 128)), dim=-1), 1e-4) / 448"


def _fp8_operands(k: int) -> str:
    x, lines = "A", []
    if k % 128:
        x, lines = "padded", [f"padded = concat((A, broadcast_to(0.0, (size(0, A), {-k % 128}))), dim=-1)"]
    lines.append(f"steps = {_steps(x, k)}")
    lines.append(f"quantised = cast({x} / repeat(steps, 128, dim=-1), e4m3){f'[:, :{k}]' if k % 128 else ''}")
    return "\n".join(lines)


def requantised(dtype: str, k: int) -> str:
    """From `value`, the outputs that `quantised_product` takes. A mainloop reads `steps` fastest along rows."""
    return f"""rounded = cast(value, {dtype})
scales = {_steps("rounded", k)}
D: e4m3 = reshape(reshape(rounded, (size(0, rounded), {k // 128}, 128)) / scales[..., None], (size(0, rounded), {k}))
steps: f32 = transpose(scales)"""


def _for_each_row(matrix: Matrix, name: str) -> str:
    """From a row for each group."""
    if "groups" in matrix.tensors:
        return f"take_along_axis({name}, {matrix.stored['groups'][0]}[..., None], -2)"
    if matrix.group_size >= matrix.k:
        return name
    cut = f"[..., :{matrix.k}, :]" if matrix.k % matrix.group_size else ""
    return f"repeat({name}, {matrix.group_size}, dim=-2){cut}"


def decoding_of(matrix: Matrix) -> Decoding:
    format, bits, n, k, has_experts = matrix.format, matrix.bits, matrix.n, matrix.k, matrix.experts is not None
    named = {"codes": format.codes + (f"[..., :{k}, :]" if k % matrix.axis("codes", "k").divisor else "")}
    value = "codes"
    if "zeros" in matrix.tensors:
        named["zeros"] = format.zeros + (f"[..., :{n}]" if n % (32 // bits) else "")
        value = f"(codes - {_for_each_row(matrix, 'zeros')})"
    elif format.zeros:
        value = f"(codes - {1 << (bits - 1)})"
    named["scales"] = f"repeat({format.scales}, 128, dim=-1)[..., :{n}]" if format is FP8 else format.scales
    if format.zeros and _for_each_row(matrix, "scales") == "scales":  # small integers are exact in any type
        named |= {"W": value, "factor": "scales[..., 0, :]"}
    else:
        named |= {"W": f"{value} * {_for_each_row(matrix, 'scales')}", "factor": format.factor}
    lines = [format.helper, *(f"{name} = {text}" for name, text in named.items() if text not in ("", name))]
    rows = "size(0, x), size(1, x)" if has_experts else "size(0, x)"
    weight = "\n".join(filter(None, lines)).format(type=f"u{bits}", ones=hex(ones(bits)), rows=rows)
    fp8_operands = _fp8_operands(k) if format is FP8 else ""
    return Decoding(weight, bool(named["factor"]), "order" in matrix.tensors, has_experts, fp8_operands)


def inputs_of(matrix: Matrix) -> dict[str, Tensor]:
    """Its tensors, by the names that the programs know."""
    names = {role: name for role, (name, _) in matrix.stored.items()} | {"codes": "B", "order": "order"}
    return {names[role]: tensor for role, tensor in matrix.tensors.items()}
