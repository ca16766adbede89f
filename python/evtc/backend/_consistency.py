"""Keeps a value's bits the same wherever a discrete result, such as an index or a comparison, depends on them.

Two things can make them differ. Fused kernels keep 16-bit values in f32 until they store them, so a value that decides
something is *rounded* at each step, as in eager mode, by evtc and by Inductor. And two kernels never agree on sums or
functions to the last bit, so such a value that is computed twice is *repeated*, and left to Inductor both times.

A norm's gradient cancels only if it sees the very values whose sums were saved. So what the backward graph computes
again of those is rounded too: one graph may have stored it, where the other would keep it in f32.
"""

import contextlib
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor.custom_graph_pass import CustomPartitionerFn
from torch.fx import Graph, GraphModule, Node, map_arg

from ._graph import (
    NARROW_FLOATS,
    base_of,
    is_backward,
    is_generated,
    is_product,
    is_view,
    name_of,
    operator_of,
    readers_of,
    tensor_of,
)

REPEATED = "it is computed twice, and a discrete result depends on both having the same bits"

_NUMBER, _REPEATED = "evtc_value_number", "evtc_is_repeated"
_ROUNDED = "low_precision_pointwise_barrier"  # which Inductor obeys
_STEPPED = {"floor", "ceil", "round", "trunc", "frac", "sign", "sgn", "copysign", "heaviside"}
_STEPPED |= {"remainder", "fmod", "floor_divide"}
_SELECTING = {"amax", "amin", "max", "min"}
_SUMMING = {"sum", "mean", "var", "var_mean"}


def is_rounded(node: Node) -> bool:
    return bool(node.meta.get(_ROUNDED))


def is_repeated(node: Node) -> bool:
    return bool(node.meta.get(_REPEATED))


def inherit_marks(node: Node, replaced: Node) -> None:
    node.meta |= {key: replaced.meta[key] for key in (_ROUNDED, _REPEATED) if key in replaced.meta}


def stays_in_f32(node: Node) -> bool:
    """Whether it is a 16-bit float that Inductor would neither store nor round."""

    def is_unrounded(each: Node) -> bool:
        return is_generated(each) and not is_rounded(each) and not torch._inductor.config.emulate_precision_casts

    is_narrow = tensor_of(node) is not None and tensor_of(node).dtype in NARROW_FLOATS
    is_cast = name_of(node) == "convert_element_type"
    return is_narrow and not is_cast and is_unrounded(node) and all(map(is_unrounded, readers_of(node)))


def _is_random(node: Node) -> bool:
    """Under checkpointing, such an operator is an argument of the one that saves the generator's state."""
    operators = (each for each in (node.target, *node.args) if isinstance(each, torch._ops.OpOverload))
    return any(torch.Tag.nondeterministic_seeded in each.tags for each in operators)


def _is_noise(node: Node) -> bool:
    return _is_noise(node.args[0]) if name_of(node) == "convert_element_type" else name_of(node) == "inductor_random"


def _is_float(node: Node) -> bool:
    return tensor_of(node) is not None and bool(tensor_of(node).is_floating_point())


def _is_discrete(node: Node) -> bool:
    """Whether the least change to a float among its operands can change its result by much."""
    if node.target is operator.getitem:  # such as the indices of topk, but not the state of attention's generator
        if tensor_of(node) is None or _is_float(node) or _is_random(node.args[0]):
            return False
        return any(map(_is_float, node.args[0].all_input_nodes))
    if tensor_of(node) is None or not any(_is_float(each) and not _is_noise(each) for each in node.all_input_nodes):
        return False
    return not _is_float(node) or name_of(node) in _STEPPED or bool(node.kwargs.get("rounding_mode"))


def _is_foreign(node: Node) -> bool:
    """Anything may happen inside it. The loss that the back end puts in decides nothing."""
    if str(node.target).startswith("evtc.token_losses"):
        return False
    is_operator = isinstance(node.target, torch._ops.OperatorBase) and not name_of(node) and not _is_random(node)
    return is_operator and not getattr(node.target, "namespace", "").startswith("_c10d")


def _reaches_exp(node: Node) -> bool:
    readers = readers_of(node)
    return any(
        name_of(each) == "exp" or (name_of(each) in ("sub", "convert_element_type") and _reaches_exp(each))
        for each in readers
    )


def _takes_off_a_saved_peak(node: Node) -> bool:
    """As a softmax's gradient does. Beside a mask of -1e9, one last place is enough to overflow the exponential."""
    subtrahend = node.args[1] if name_of(node) == "sub" else None
    return isinstance(subtrahend, Node) and base_of(subtrahend).op == "placeholder" and _reaches_exp(node)


def _closure(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found, pending = set(), list(starts)
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += neighbours(node)
    return found


def _number(graph: Graph) -> None:
    """Nodes that compute the same value get the same number, which their copies in other graphs inherit."""
    numbers: dict[object, int] = {}
    for node in graph.nodes:
        operands = map_arg((node.args, node.kwargs), lambda operand: f"%{operand.meta[_NUMBER]}")
        key = node if node.op != "call_function" or _is_random(node) else (node.target, repr(operands))
        node.meta[_NUMBER] = numbers.setdefault(key, len(numbers))


def _number_of(node: Node) -> object:
    return node.meta.get(_NUMBER, node)


def is_same_value(left: Node, right: Node) -> bool:
    return _number_of(left) == _number_of(right)


def _repeated(graphs: list[Graph]) -> Iterator[object]:
    """A decision that the forward graph makes and saves is safe from what the backward graph computes again."""
    computed: Counter[object] = Counter()
    for graph in graphs:
        computed.update(_number_of(node) for node in graph.nodes if node.op == "call_function")
        tangents = (node for node in graph.find_nodes(op="placeholder") if node.name.startswith("tangents"))
        gradients, has_saved_values = _closure(tangents, lambda node: node.users), is_backward(graph)
        decisions = (
            node
            for node in graph.nodes
            if node not in gradients
            and (_is_discrete(node) or _is_foreign(node) or (has_saved_values and _takes_off_a_saved_peak(node)))
        )
        sources = _closure(decisions, lambda node: node.all_input_nodes)
        yield from (_number_of(node) for node in sources if computed[_number_of(node)] > 1)


def _mark(graphs: list[Graph]) -> None:
    nodes = [node for graph in graphs for node in graph.nodes]
    copies: dict[object, list[Node]] = {}
    for node in nodes:
        copies.setdefault(_number_of(node), []).append(node)
    repeated = [node for number in set(_repeated(graphs)) for node in copies[number]]
    decisions = {node for node in nodes if _is_discrete(node) or name_of(node) in _SELECTING}

    def in_the_same_kernel(node: Node) -> list[Node]:
        operator_node = operator_of(node)
        is_fusible = node in decisions or is_view(node) or is_generated(operator_node)
        operands = [*node.all_input_nodes, *operator_node.all_input_nodes] if is_fusible else []
        return operands + copies[_number_of(node)]

    for node in nodes:
        node.meta[_REPEATED] = False
    for node in repeated:
        node.meta[_REPEATED] = True
    for node in _closure([*decisions, *repeated], in_the_same_kernel):
        node.meta[_ROUNDED] = True
    for node in _closure((node for node in graphs[0].nodes if name_of(node) in _SUMMING), in_the_same_kernel):
        if len({copy.graph for copy in copies[_number_of(node)] if copy.op == "call_function"}) > 1:
            node.meta[_ROUNDED] = True


class Partition(CustomPartitionerFn):  # type: ignore[misc]
    """Stands in for Inductor's partitioner, to see what both graphs compute."""

    def __init__(
        self, users_own: CustomPartitionerFn | None, covers_the_cpu: bool, rewrite: Callable[[Graph], None]
    ) -> None:
        """`rewrite` is for the joint graph."""
        self._users_own, self._covers_the_cpu, self._rewrite = users_own, covers_the_cpu, rewrite
        self._failure: Exception | None = None
        self.marks: list[tuple[bool, bool]] = []  # for the keys of Inductor's caches, which do not cover them

    def __deepcopy__(self, memo: object) -> "Partition":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Partition, (self._users_own, self._covers_the_cpu, self._rewrite)

    def uuid(self) -> Any:
        return "evtc" if self._users_own is None else self._users_own.uuid()

    def __call__(self, joint: GraphModule, *arguments: Any, **keywords: Any) -> tuple[GraphModule, GraphModule]:
        with self._keeping_failure():
            if self._has_work([joint.graph]):
                self._rewrite(joint.graph)
            _number(joint.graph)
        forward, backward = (self._users_own or min_cut_rematerialization_partition)(joint, *arguments, **keywords)
        with self._keeping_failure():
            self._mark_if_needed([forward.graph, backward.graph])
        self.marks += [(is_rounded(node), is_repeated(node)) for node in (*forward.graph.nodes, *backward.graph.nodes)]
        return forward, backward

    def require_marks(self, graph: Graph) -> None:
        """Marks a graph that was not partitioned. Raises what went wrong with one that was."""
        if self._failure:
            raise self._failure
        if not any(_REPEATED in node.meta for node in graph.nodes):
            _number(graph)
            self._mark_if_needed([graph])

    def _has_work(self, graphs: list[Graph]) -> bool:
        """Where evtc has nothing to take, the results stay plain Inductor's."""
        products = (
            node for graph in graphs for node in graph.nodes if is_product(node) and tensor_of(node) is not None
        )
        return any(self._covers_the_cpu or tensor_of(node).is_cuda for node in products)

    def _mark_if_needed(self, graphs: list[Graph]) -> None:
        if self._has_work(graphs):
            _mark(graphs)

    @contextlib.contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as failure:
            self._failure = failure
