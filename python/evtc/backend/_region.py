"""The largest epilogue of a product, and the smaller ones within it."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch.fx import Node

from .. import _core
from ._elementwise import constant_of, formula_of, is_elementwise, is_widening
from ._graph import Refusal, bytes_of, has_effects, is_generated, is_product, name_of, readers_of, shape_of, tensor_of
from ._lookups import lookup_of
from ._products import Product
from ._shapes import count, same_shape
from ._translate import Step, Translator

_MOST_STEPS = 96
_MOST_INLINED = 48
_SMALL_PRODUCTS = 16  # times smaller than another
_LATER = "an operand comes from a later product"
_MOST_INSTRUCTIONS, _MOST_STORES, _MOST_LOADS, _MOST_REDUCTIONS = _core.budget()


class _Awaits(Refusal):
    """The node has another product among its operands' sources, whose epilogue it can be."""


def _can_move(node: Node) -> bool:
    if not isinstance(node.target, torch._ops.OperatorBase):
        return not has_effects(node)
    name = name_of(node)
    draws = name and torch.Tag.nondeterministic_seeded in node.target.tags and not name.startswith("inductor_")
    return bool(name) and not draws and not has_effects(node)


def sources_after(product: Node, nodes: Iterable[Node]) -> list[Node]:
    """Those of the nodes and their sources that must move ahead of the product for its kernel to read them, in order.

    A call stands where its product stood. Nothing that it reads may depend on it, so there can be no cycle.
    Of later products, only those move that are too small to do the work themselves, such as a rotation's angles.
    """
    found: set[Node] = set()
    pending, later = list(nodes), []
    while pending:
        node = pending.pop()
        if node not in found and not node < product:
            if node > product and is_product(node):
                later.append(node)
                if bytes_of(node) * _SMALL_PRODUCTS > bytes_of(product):
                    raise _Awaits(_LATER)
            found.add(node)
            pending += node.all_input_nodes
    if product in found:
        raise (
            _Awaits(_LATER) if later else Refusal("an operand depends on the product through nodes that are not fused")
        )
    if not all(map(_can_move, found)):
        raise Refusal("an operand comes from an operator that cannot be moved")
    return sorted(found)


def _worked_on(node: Node, step: Step) -> Node:
    """The node for each of whose elements the step's instructions run."""
    if not step.reduces and name_of(node) != "gather":
        return node
    return step.operands[0].args[0] if name_of(step.operands[0]) == "var_mean" else step.operands[0]


@dataclass
class Epilogue:
    """Some of a region's steps, and what a kernel for them reads and writes."""

    steps: dict[Node, Step]
    inlined: set[Node]  # independent of the product, and computed in its kernel
    loaded: set[Node]
    stored: list[Node]
    instructions: float  # for each element of accum

    @property
    def has_lookups(self) -> bool:
        return any(map(lookup_of, self.inlined)) or any(name_of(node) == "gather" for node in self.steps)

    @property
    def is_doubtful(self) -> bool:
        return any(step.is_doubtful for step in self.steps.values())

    @property
    def values_held(self) -> int:
        """How many, of accum's size, are needed both before a cluster exchanges its sums and after."""
        after: set[Node] = set()
        for node, step in self.steps.items():
            if step.needs_cluster or after.intersection(step.operands):
                after.add(node)
        before = self._sources(node for node in self.steps if node not in after)
        size = count(shape_of(next(iter(self.steps))))
        held = (node for node in self._sources(after) - after if node in before or node in self.steps)
        return sum(count(shape_of(node)) >= size for node in held if tensor_of(node) is not None)

    def _sources(self, readers: Iterable[Node]) -> set[Node]:
        """The steps and the tensors that they read, through views, casts and what is inlined."""
        found, pending = set(), [source for reader in readers for source in reader.all_input_nodes]
        while pending:
            node = pending.pop()
            if node not in found and (self._is_copy(node) or node in self.inlined):
                pending += node.all_input_nodes
            found.add(node)
        return {node for node in found if node not in self.inlined and not self._is_copy(node)}

    def _is_copy(self, node: Node) -> bool:
        return node in self.steps and (self.steps[node].is_view or name_of(node) == "convert_element_type")

    @property
    def fits(self) -> bool:
        reductions = sum(bool(step.reduces) for step in self.steps.values())
        has_room = self.instructions <= _MOST_INSTRUCTIONS and reductions <= _MOST_REDUCTIONS
        return has_room and len(self.stored) <= _MOST_STORES and len(self.loaded) <= _MOST_LOADS


class Region:
    """All the nodes that a product's kernel could compute, up to `barrier`, the next node with effects."""

    def __init__(self, product: Product, barrier: Node) -> None:
        self.product = product
        self.stops: dict[Node, str] = {}  # the readers that it cannot, and why
        self._awaiting: set[Node] = set()
        translator = Translator(product)
        self.steps = translator.steps
        pending = sorted(user for start in product.starts for user in start.node.users)
        while pending:
            node = heapq.heappop(pending)
            is_new = node not in self.steps and node not in self.stops and node.op != "output"
            if is_new and self._add(translator, node, barrier):
                for later in filter(None, [*node.users, translator.follower(node)]):
                    heapq.heappush(pending, later)

    def _add(self, translator: Translator, node: Node, barrier: Node) -> bool:
        try:
            if not node < barrier:
                raise Refusal("it has side effects, or comes after an operator that may")
            if len(self.steps) >= _MOST_STEPS:
                raise Refusal("the epilogue is as long as it may be")
            if is_elementwise(node) or name_of(node) == "gather":
                sources_after(
                    self.product.node, (source for source in node.all_input_nodes if source not in self.steps)
                )
            translator.add(node)
        except Refusal as refusal:
            self.stops[node] = str(refusal)
            if isinstance(refusal, _Awaits):
                self._awaiting.add(node)
        return node in self.steps

    def is_inlined_by(self, reader: Node) -> bool:
        """Whether Inductor could compute an operand of the reader on the fly."""
        return is_generated(reader) and reader not in self._awaiting

    def needs_memory(self, node: Node) -> bool:
        return not all(map(self.is_inlined_by, readers_of(node)))

    def results(self) -> list[Node]:
        """The steps at which an epilogue may end. A dropout's mask comes only with its user."""
        return [node for node, step in self.steps.items() if step.operands and not step.is_view]

    def epilogue(self, results: Iterable[Node]) -> Epilogue:
        """The one that computes these steps."""
        chosen = {*(start.node for start in self.product.starts), *results}
        for node in reversed(self.steps):
            if node in chosen:
                chosen.update(self.steps[node].operands)
        steps = {node: step for node, step in self.steps.items() if node in chosen}
        inlined, loaded = self._independent_operands(steps)
        work = [(node, formula_of(node).instructions) for node in inlined if not lookup_of(node)]
        work += [(_worked_on(node, step), step.instructions) for node, step in steps.items()]
        total = sum(instructions * count(shape_of(node)) for node, instructions in work if instructions)
        return Epilogue(steps, inlined, loaded, self._stored(steps), total / count(self.product.shape))

    def largest(self) -> Epilogue:
        results = self.results()
        while not (epilogue := self.epilogue(results)).fits:
            results.pop()
        return epilogue

    def _independent_operands(self, steps: dict[Node, Step]) -> tuple[set[Node], set[Node]]:
        """Full-size ones are inlined if nothing else reads them, as is the derivative of an activation, or a lookup."""
        inlined: set[Node] = set()
        loaded: set[Node] = {start.addend for start in self.product.starts if start.addend}
        loaded.update(self.product.factors)
        readers = [node for node, step in steps.items() if step.operands and not step.is_view and not step.bypassed]
        pending = {source: reader for reader in readers for source in reader.all_input_nodes if source not in steps}
        while pending:
            node = max(pending)  # so that all its users have been decided
            reader = pending.pop(node)
            if constant_of(node) is not None or tensor_of(node) is None:
                continue
            is_private = all(user in steps or user in inlined for user in node.users)
            is_full = same_shape(shape_of(node), shape_of(reader)) and bool(is_elementwise(node) or lookup_of(node))
            is_full = is_full and not any(lookup_of(user) or name_of(user) == "gather" for user in node.users)
            if is_full and (is_private or is_widening(node)) and len(inlined) < _MOST_INLINED:
                inlined.add(node)
                pending.update(dict.fromkeys(node.all_input_nodes, node))
            else:
                loaded.add(node)
        return inlined, loaded

    def _stored(self, steps: dict[Node, Step]) -> list[Node]:
        gone: set[Node] = set()
        for node in (node for step in steps.values() for node in step.bypassed):
            if all(user in steps or user in gone for user in node.users):
                gone.add(node)
        stored = []
        for node in reversed(steps):
            is_needed = not all(user in gone for user in node.users)
            is_derived = steps[node].is_view or (is_widening(node) and not self.needs_memory(node))
            if is_needed and not is_derived:
                stored.append(node)
            if not (is_needed and is_derived):
                gone.add(node)
        return stored[::-1]
