"""Moves a norm's factor past the products that read the norm: (x * r * gain) @ W is ((x * gain) @ W) * r.

The product before the norm then need not hold whole rows. It stores x * gain at once, and r follows from partial sums.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.fx import Node

from ._consistency import is_repeated, is_rounded
from ._graph import RESHAPES, Builder, aten, erase_unused, is_plain_tensor, name_of, prims, shape_of, tensor_of
from ._shapes import same_shape

_WIDE_RANGES = (torch.bfloat16, torch.float32)  # in f16, x * gain could overflow where the norm does not


class RowFactor(NamedTuple):
    factor: Node
    scaled: Node  # x * r
    products: list[Node]


def _can_change(node: Node) -> bool:
    is_wide = is_plain_tensor(node) and tensor_of(node).dtype in _WIDE_RANGES
    return is_wide and not (is_rounded(node) or is_repeated(node) or torch._inductor.config.emulate_precision_casts)


def _carries(node: Node, source: Node) -> bool:
    """Whether a factor of each row of the source is one of the node's."""
    if not _can_change(node) or node.args.count(source) > 1:
        return False
    if name_of(node) in RESHAPES:
        return same_shape(shape_of(node)[-1:], shape_of(source)[-1:])
    return name_of(node) in ("mul", "convert_element_type") and same_shape(shape_of(node), shape_of(source))


def _products_of(scaled: Node) -> list[Node]:
    """Empty if anything else reads it, as a backward graph does."""
    products: list[Node] = []
    seen, pending = set(), [scaled]
    while pending:
        source = pending.pop()
        for node in source.users:
            is_left_operand = name_of(node) == "mm" and node.args[1] is not source and _can_change(node)
            if node in seen or not (is_left_operand or _carries(node, source)):
                return []
            seen.add(node)
            (products if is_left_operand else pending).append(node)
    return sorted(products)


def row_factor(factor: Node) -> RowFactor | None:
    """Only a reciprocal root is moved: the sum of squares would overflow long before a product of x does."""
    if name_of(factor) != "rsqrt" or len(factor.users) != 1 or not _can_change(factor):
        return None
    (scaled,) = factor.users
    others = [node for node in scaled.all_input_nodes if node is not factor]
    if name_of(scaled) != "mul" or len(others) != 1 or tensor_of(others[0]) is None:
        return None
    is_for_rows = same_shape(shape_of(factor), (*shape_of(scaled)[:-1], 1))
    is_alike = _carries(scaled, others[0]) and tensor_of(others[0]).dtype == tensor_of(scaled).dtype
    products = _products_of(scaled) if is_for_rows and is_alike else []
    return RowFactor(factor, scaled, products) if products else None


def move(found: RowFactor) -> Callable[[], None]:
    """Returns what moves it back."""
    factor, scaled, products = found
    arguments, results = scaled.args, {}
    column = Builder(products[0], tensor_of(factor).fake_mode).reshape(factor, (shape_of(products[0])[0], 1))
    for product in products:  # nothing reads these yet, so a failure changes no result
        builder = Builder(product.next, tensor_of(product).fake_mode)
        step = builder.call(aten.mul.Tensor, product, column)
        results[product] = step, builder.call(prims.convert_element_type.default, step, tensor_of(product).dtype)
    for product, (step, result) in results.items():
        product.replace_all_uses_with(result)
        step.update_arg(0, product)
    scaled.args = (*(each for each in arguments if each is not factor), 1.0)

    def move_back() -> None:
        scaled.args = arguments
        for product, (_, result) in results.items():
            result.replace_all_uses_with(product)
            erase_unused([result])

    return move_back
