"""Folds a batch norm's gain and the reciprocal of its deviation into one scale, which Inductor computes.

An epilogue keeps its vectors in registers, so each one counts. The mean stays apart: folded into the shift, it would
cancel against the scaled product only after both were rounded.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Node, map_arg

from ._consistency import stays_in_f32
from ._elementwise import is_elementwise, is_widening
from ._graph import (
    NARROW_FLOATS,
    RESHAPES,
    Builder,
    aten,
    base_of,
    erase_unused,
    name_of,
    origin_of,
    shape_of,
    tensor_of,
)
from ._shapes import count, long_axes, permuted
from ._terms import MULTIPLY, Load, Term, in_order

_FEWEST_VECTORS_BATCHED = 4
_DEEPEST_FORMULA = 24


def _scale_of(term: Term) -> Load | None:
    """The vector by which a batch norm multiplies in this term."""
    load = term.operands[1] if term.template == MULTIPLY else None
    if not isinstance(load, Load) or "batch_norm" not in origin_of(load.node):
        return None
    return load if long_axes(permuted(load.shape, load.order)) == [len(load.shape) - 1] else None


def fold(outputs: Collection[Term], builder: Builder) -> list[Node]:
    """Changes the terms, and returns the new vectors."""
    terms, vectors = in_order(outputs), []
    uses = Counter([*outputs, *(operand for term in terms for operand in term.operands)])
    for term in terms:
        gain = _scale_of(term)
        reciprocal = gain and uses[term.operands[0]] == 1 and _scale_of(term.operands[0])
        if gain and reciprocal and tensor_of(reciprocal.node).dtype == torch.float32:
            length = permuted(gain.shape, gain.order)[-1:]
            scale = builder.call(aten.mul.Tensor, *(builder.reshape(load.node, length) for load in (reciprocal, gain)))
            term.operands = (term.operands[0].operands[0], Load(scale, shape_of(scale)))
            vectors.append(scale)
    for load in (term for term in in_order(outputs) if isinstance(term, Load) and len(long_axes(term.shape)) == 1):
        load.node = _unwidened(load.node)
    return vectors


def _unwidened(vector: Node) -> Node:
    """The kernel widens it for nothing, where Inductor would launch one to do so."""
    source = vector
    while name_of(source) in RESHAPES:
        source = source.args[0]
    is_narrow = is_widening(source) and tensor_of(source.args[0]).dtype in NARROW_FLOATS
    return source.args[0] if is_narrow and not stays_in_f32(base_of(source.args[0])) else vector


def _recipe(node: Node, length: int, inputs: list[Node], depth: int = 0) -> Any:
    """How a vector is computed from the graph's input vectors, which are appended to `inputs`. None if it is not."""
    if depth > _DEEPEST_FORMULA or tensor_of(node) is None or not all(isinstance(e, int) for e in shape_of(node)):
        return None
    if count(shape_of(node)) != length or len(long_axes(shape_of(node))) != 1:
        return None
    if node.op == "placeholder" and shape_of(node) == (length,):
        inputs.append(node)
        return tensor_of(node).dtype, tensor_of(node).device
    if name_of(node) in RESHAPES:
        return _recipe(node.args[0], length, inputs, depth + 1)
    if not is_elementwise(node) or node.kwargs:
        return None
    parts = [_recipe(part, length, inputs, depth + 1) if isinstance(part, Node) else repr(part) for part in node.args]
    return None if None in parts else (node.target, *parts)


def _replay(node: Node, inputs: list[Node], builder: Builder, made: dict[object, Node]) -> Node:
    """Follows the node's recipe with other inputs, which it takes from the front of the list."""
    if node.op == "placeholder":
        return inputs.pop(0)
    if name_of(node) in RESHAPES:
        return _replay(node.args[0], inputs, builder, made)
    key = (node.target, *map_arg(node.args, lambda part: _replay(part, inputs, builder, made)))
    return made.get(key) or made.setdefault(key, builder.call(*key))


def batch(vectors: list[Node]) -> None:
    """Computes the vectors that have one recipe all at once, so that a network needs no small kernel for each layer."""
    groups: dict[object, dict[Node, list[Node]]] = defaultdict(dict)
    for vector in vectors:
        inputs: list[Node] = []
        recipe = _recipe(vector, count(shape_of(vector)), inputs)
        if recipe and vector.op != "placeholder":
            groups[recipe][vector] = inputs
    groups = {recipe: group for recipe, group in groups.items() if len(group) >= _FEWEST_VECTORS_BATCHED}
    if not groups:
        return
    last_input = max(vectors[0].graph.find_nodes(op="placeholder"))
    builder = Builder(last_input.next, tensor_of(vectors[0]).fake_mode)
    made: dict[object, Node] = {}
    for group in groups.values():
        columns = list(zip(*group.values(), strict=True))
        for column in columns:
            made[column] = made.get(column) or builder.call(aten.cat.default, list(column))
        joined, start = _replay(next(iter(group)), [made[column] for column in columns], builder, made), 0
        for vector in group:
            end = start + count(shape_of(vector))
            vector.replace_all_uses_with(builder.call(aten.slice.Tensor, joined, 0, start, end))
            start = end
    erase_unused(vector for group in groups.values() for vector in group)
