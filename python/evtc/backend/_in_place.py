"""Has a call write into the graph's inputs, where Inductor would copy its results there: sums, and rows of caches.

It becomes evtc::fused_into in PyTorch's functional wrapper, so Inductor still decides whether writing early is safe.
"""

import operator
from typing import NamedTuple

import torch
from torch.fx import Node

from . import _kernel
from ._graph import (
    RESHAPES,
    Builder,
    Refusal,
    arguments_of,
    aten,
    base_of,
    erase_unused,
    name_of,
    readers_of,
    shape_of,
    tensor_of,
)
from ._products import counted_from_the_start
from ._region import sources_after
from ._rewrite import Call
from ._shapes import same_shape
from ._terms import Term
from ._values import Value


class _Store(NamedTuple):
    """`node` is an index_put of the call's output number `place`, which `views` lead to."""

    node: Node
    place: int
    views: list[Node]


def _is_rearrangement(node: Node) -> bool:
    return name_of(node) in RESHAPES or name_of(node) == "permute"


def _origin(node: Node, call: Node) -> tuple[int, list[Node]] | None:
    """Which of the call's outputs the node is a view of, and the views from that on."""
    views: list[Node] = []
    while _is_rearrangement(node):
        views.insert(0, node)
        node = node.args[0]
    return (node.args[1], [node, *views]) if node.target is operator.getitem and node.args[0] is call else None


def _lie_alike(left: Node, right: Node) -> bool:
    ours, theirs = tensor_of(left), tensor_of(right)
    is_alike = same_shape(shape_of(left), shape_of(right)) and same_shape(ours.stride(), theirs.stride())
    return is_alike and ours.dtype == theirs.dtype


def _shares_memory(left: Node, right: Node) -> bool:
    """A reshape may copy."""
    return bool(tensor_of(left).untyped_storage()._cdata == tensor_of(right).untyped_storage()._cdata)


def _is_copy_back(node: Node) -> bool:
    return name_of(node) == "copy_" and node.args[0].op == "placeholder" and not node.users


def _accumulated(call: Call) -> dict[int, Node]:
    """By the output's number, each input of the graph that it is copied to, and that nothing but the call reads."""
    found = {}
    for copy in filter(_is_copy_back, _readers_of_outputs(call.node)):
        target, origin = copy.args[0], _origin(copy.args[1], call.node)
        if not (origin and call.is_elementwise and _lie_alike(target, copy.args[1])):
            continue
        place, (output, *_) = origin
        is_alone = set(readers_of(output)) == {copy} and set(readers_of(target)) <= {copy, call.node}
        reads = [each for each in call.node.args[1] if base_of(each) is target]
        is_multiplied = any(each in reads for each in call.node.args[1][: call.operand_count])
        is_aligned = all(
            _is_whole(each) and _shares_memory(each, target) and _lie_alike(each, output) for each in reads
        )
        if is_alone and is_aligned and not is_multiplied and _shares_memory(output, copy.args[1]):
            found[place] = target
    return found


def _is_whole(view: Node) -> bool:
    return _is_whole(view.args[0]) if _is_rearrangement(view) else bool(view.op == "placeholder")


def _readers_of_outputs(call: Node) -> list[Node]:
    return sorted({reader for output in call.users for reader in readers_of(output)})


def _is_a_cache_write(node: Node) -> bool:
    """Whether it sets whole slices, by a vector of places, in an input that nothing reads as it was."""
    if name_of(node) != "index_put" or arguments_of(node)["accumulate"]:
        return False
    cache, (*others, slots), values = node.args[:3]
    copies = [user for user in node.users if _is_copy_back(user) and user.args[:2] == (cache, node)]
    if any(others) or not copies or set(cache.users) != {node, *copies}:
        return False
    is_vector = tensor_of(slots).dim() == 1 and tensor_of(slots).dtype in (torch.int32, torch.int64)
    shape = (*shape_of(cache)[: len(others)], *shape_of(slots), *shape_of(cache)[len(others) + 1 :])
    is_beside = tensor_of(slots).device == tensor_of(cache).device and tensor_of(values).dtype == tensor_of(cache).dtype
    is_returned = any(reader.op == "output" for reader in readers_of(node))
    return is_vector and is_beside and same_shape(shape, shape_of(values)) and not is_returned


def _stores(call: Call) -> list[_Store]:
    found = []
    for node in filter(_is_a_cache_write, _readers_of_outputs(call.node)):
        if origin := _origin(node.args[2], call.node):
            try:
                sources_after(call.node, node.args[1][-1:])
            except Refusal:
                continue
            found.append(_Store(node, *origin))
    return found


def _text(term: Term) -> str:
    return term.template.format(*map(_text, term.operands))


def _statement(store: _Store, number: int, name: str) -> str:
    shape = shape_of(store.views[0])
    value = Value(Term(name), shape, tuple(range(len(shape))), None)
    for view in (view for view in store.views if name_of(view) == "permute"):
        before = shape_of(view.args[0])
        value = value.transposed(before, tuple(axis % len(before) for axis in view.args[1]))
    subscript = ":, " * (len(store.node.args[1]) - 1) + f"slots{number}"
    return f"Cache{number}[{subscript}] = {_text(value.settled(shape_of(store.views[-1])).term)}"


def _rewritten(kernel: _kernel.Kernel, stores: list[_Store], kept: list[int]) -> _kernel.Kernel:
    outputs, caches = [kernel.outputs[place] for place in kept], [f"Cache{number}" for number in range(len(stores))]
    lines = kernel.program.splitlines()[:-1]
    lines += [_statement(store, number, kernel.outputs[store.place].name) for number, store in enumerate(stores)]
    lines.append(f"return {', '.join([*(output.name for output in outputs), *caches])}")
    slots = [f"slots{number}" for number in range(len(stores))]
    return _kernel.Kernel("\n".join(lines), kernel.options, [*kernel.inputs, *slots], outputs, tuple(caches))


def _slots(builder: Builder, stores: list[_Store]) -> list[Node]:
    made: dict[tuple[Node, str], Node] = {}
    found = []
    for store in stores:
        cache, (*others, slots) = store.node.args[:2]
        extent = shape_of(cache)[len(others)]
        if (slots, str(extent)) not in made:
            made[slots, str(extent)] = counted_from_the_start(builder, slots, extent)
        found.append(made[slots, str(extent)])
    return found


def _empty_like(builder: Builder, tensor: torch.Tensor) -> Node:
    layout = builder.extents(tensor.shape), builder.extents(tensor.stride())
    return builder.call(aten.empty_strided.default, *layout, dtype=tensor.dtype, device=tensor.device)


def written_in_place(call: Call, arch: str | None) -> Call:
    """The same call if there is nothing to gain. If anything raises, the graph keeps its meaning."""
    sums, stores = _accumulated(call), _stores(call)
    if not (sums or stores):
        return call
    writes = {store.node for store in stores}
    items = {item.args[1]: item for item in call.node.users}
    fakes = call.node.meta["val"]
    kept = [place for place in range(len(fakes)) if place in items and not writes.issuperset(readers_of(items[place]))]
    kernel = _rewritten(call.kernel, stores, kept)
    sizes = (
        *(extent for place in kept for extent in fakes[place].shape),
        *call.sizes[sum(fake.dim() for fake in fakes) :],
    )
    for source in sources_after(call.node, (store.node.args[1][-1] for store in stores)):
        call.node.prepend(source)
    builder = Builder(call.node, fakes[0].fake_mode)
    try:
        inputs, caches = [*call.node.args[1], *_slots(builder, stores)], [store.node.args[0] for store in stores]
        tensors = [*map(tensor_of, inputs), *(fakes[place] for place in kept), *map(tensor_of, caches)]
        plan = _kernel.plan(kernel.text(), tensors, sizes, arch)
        if _kernel.launches(plan) > _kernel.launches(call.plan):
            raise Refusal("the stores would take a further kernel")
        targets = [*(sums.get(place) or _empty_like(builder, fakes[place]) for place in kept), *caches]
        node = builder.call(
            torch.ops.higher_order.auto_functionalized_v2,
            torch.ops.evtc.fused_into.default,
            kernel=kernel.text(),
            inputs=inputs,
            sizes=builder.extents(sizes),
            _all_bases=targets,
            _targets_length=len(targets),
            **{f"_targets_{place}_base_index": place for place in range(len(targets))},
        )
        results = [builder.call(operator.getitem, node, 1 + place) for place in range(len(targets))]
    except Exception:
        for added in reversed(builder.added):  # undo would spare the wrapper, as an operator with effects
            added.graph.erase_node(added)
        raise
    olds = [*(items[place] for place in kept), *(store.node for store in stores)]
    for place in sums:
        (copy,) = readers_of(items[place])
        olds[kept.index(place)] = copy.args[1]
    for old, result in zip(olds, results, strict=True):
        builder.replace(old, result)
    erase_unused([*olds, *items.values()])
    return call._replace(
        kernel=kernel, plan=plan, node=node, in_place=("copy_",) * len(sums) + ("index_put",) * len(stores)
    )
