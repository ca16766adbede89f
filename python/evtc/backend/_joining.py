"""Finds products that one kernel can compute: the terms of a sum along k, and those of one left operand along n."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import TypeAlias

import torch
from torch.fx import Node

from ._consistency import is_repeated, is_rounded, is_same_value
from ._elementwise import is_elementwise, is_widening
from ._graph import RESHAPES, Refusal, is_product, memory_order, name_of, shape_of, tensor_of
from ._products import Product, read_product
from ._region import sources_after
from ._shapes import same_shape

_MOST_JOINED = 4  # tensors that a mainloop reads as one operand
_SEAM = 64  # columns, at whose multiples they can meet
_LARGEST_FACTOR = 2**8

Summand: TypeAlias = Product | Node


def _joinable(node: Node, undecided: Collection[Node]) -> Product | None:
    if node not in undecided or name_of(node) not in ("mm", "addmm"):
        return None
    try:
        product = read_product(node)
    except Refusal:
        return None
    is_tf32 = "dtype" in product.options  # which applies to A and B alone
    return product if product.alpha == product.beta == 1 and not is_tf32 else None


def _exact_factor(node: Node) -> float | None:
    """A power of two by which the node multiplies. It can scale an operand instead, and round nothing."""
    factor = node.args[1] if name_of(node) == "mul" else None
    if not isinstance(factor, int | float) or not 1 / _LARGEST_FACTOR <= abs(factor) <= _LARGEST_FACTOR:
        return None
    return factor if abs(math.frexp(factor)[0]) == 0.5 else None


def _is_addition(node: Node) -> bool:
    if name_of(node) != "add" or node.kwargs or len(node.all_input_nodes) != 2 or not is_elementwise(node):
        return False
    return all(same_shape(shape_of(operand), shape_of(node)) for operand in node.args)


def _passes_on(node: Node) -> bool:
    """Whether it only views, widens or exactly scales the rows of its operand."""
    if name_of(node) in RESHAPES:
        return same_shape(shape_of(node)[-1:], shape_of(node.args[0])[-1:])
    return is_elementwise(node) and (is_widening(node) or _exact_factor(node) is not None)


def _can_vanish(node: Node) -> bool:
    rounds = is_rounded(node) or is_repeated(node) or torch._inductor.config.emulate_precision_casts
    return len(node.users) == 1 and not rounds


def _summands(node: Node, undecided: Collection[Node]) -> list[Summand]:
    """Whatever holds no product that can be joined stays whole."""
    product = _joinable(node, undecided)
    if product or not (_is_addition(node) or _passes_on(node)):
        return [product or node]
    found: list[Summand] = []
    for operand in node.args[: 1 + _is_addition(node)]:
        found += _summands(operand, undecided) if _can_vanish(operand) else [operand]
    products = [each for each in found if isinstance(each, Product)]
    if _is_addition(node):
        return found if products else [node]
    factor = _exact_factor(node) or 1
    is_scalable = not any(each.addend or tensor_of(each.a).dtype == torch.float16 for each in products)
    if len(products) < len(found) or not (factor == 1 or is_scalable):
        return [node]
    return [replace(each, alpha=each.alpha * factor) for each in products]


def _as_one_sum(total: Node, summands: list[Summand]) -> Product | None:
    """Two other terms could cancel, so the order of a sum that has them matters."""
    parts = tuple(each for each in summands if isinstance(each, Product))
    biases = [part.addend for part in parts if part.addend]
    addends = [*biases, *(each for each in summands if isinstance(each, Node))]
    is_alike = len({tensor_of(part.a).dtype for part in parts}) == 1
    if not (1 < len(parts) <= _MOST_JOINED and is_alike) or len(addends) > 1:
        return None
    if any(tensor_of(bias).dim() > 1 for bias in biases) or not all(
        tensor_of(each).is_floating_point() for each in addends
    ):
        return None
    return replace(parts[0], node=total, addend=next(iter(addends), None), alpha=1, parts=parts, joined_along="k")


def _along_k(first: Node, undecided: Collection[Node], barrier: Node) -> Product | None:
    """The longest sum that the product is a term of."""
    node, longest = first, None
    while _can_vanish(node):
        (node,) = node.users
        if not (node < barrier and (_is_addition(node) or _passes_on(node))):
            break
        joined = _as_one_sum(node, _summands(node, undecided)) if _is_addition(node) else None
        if joined and first in joined.members and len(joined.parts) > len(longest.parts if longest else ()):
            longest = joined
    return longest


def _is_consumed_before(first: Node, later: Node) -> bool:
    """Whether a further layer needs the first result sooner. Joining would then hold the later one for long."""
    seen, pending = set(), [first]
    while pending:
        for user in pending.pop().users:
            if user < later and user not in seen:
                if is_product(user) or "attention" in str(user.target):
                    return True
                seen.add(user)
                pending.append(user)
    return False


def _can_follow(parts: list[Product], later: Product) -> bool:
    """Whether a mainloop can read its right operand as further columns."""
    first, widths = parts[0], [shape_of(part.b)[-1] for part in (parts[-1], later)]
    if not all(isinstance(width, int) for width in widths) or widths[0] % _SEAM:
        return False
    if memory_order(later.b) != memory_order(first.b) or _is_consumed_before(first.node, later.node):
        return False
    try:
        sources_after(first.node, filter(None, [later.b, later.addend]))
    except Refusal:
        return False
    return True


def _along_n(first: Product, undecided: Collection[Node], barrier: Node) -> Product | None:
    parts = [first]
    for node in undecided:
        shares = node.users and any(is_same_value(operand, first.a) for operand in node.all_input_nodes)
        later = _joinable(node, undecided) if shares and first.node < node < barrier else None
        if later is None or not is_same_value(later.a, first.a):
            continue
        if _can_follow(parts, later) and not _along_k(node, undecided, barrier):
            parts.append(later)
    return replace(first, addend=None, parts=tuple(parts[:_MOST_JOINED]), joined_along="n") if parts[1:] else None


def joined_with(node: Node, undecided: Collection[Node], barrier: Node) -> Product | None:
    """The node's product with some of the `undecided`, which are in order, and before the next node with effects."""
    first = _joinable(node, undecided)
    return first and (_along_k(node, undecided, barrier) or _along_n(first, undecided, barrier))
