"""Has Inductor lay a call's inputs out as evtc's kernels like them, and chooses the layouts of its outputs."""

from dataclasses import replace

import torch
from torch._inductor.ir import ExternKernel
from torch._inductor.lowering import register_lowering
from torch.fx import Graph, Node

from ._graph import (
    Builder,
    aten,
    base_of,
    bytes_of,
    is_generated,
    is_plain_tensor,
    memory_order,
    name_of,
    readers_of,
    shape_of,
    tensor_of,
)
from ._products import Product
from ._region import Epilogue
from ._shapes import Axes, count, example, inverse, long_axes, permuted, same, same_shape, strides_in_order
from ._terms import Load
from ._values import Value

ALIGNMENT = 16  # bytes that a line's start and length must be multiples of, to travel by TMA
_PADDED_MULTIPLE = 64  # elements
_SHORTEST_ROW_PADDED = 512
_FEWEST_BYTES_PADDED = 1 << 20
_FEWEST_READS_OF_A_SINE, _FEWEST_BYTES_ROTATED = 8, 1 << 22


def has_unaligned_lines(node: Node) -> bool:
    tensor, axes = tensor_of(node), long_axes(shape_of(node))
    strides = [example(tensor.stride(axis)) or 0 for axis in axes]
    return any(stride != 1 and stride * tensor.element_size() % ALIGNMENT for stride in strides)


def _relies_on_strides(node: Node) -> bool:
    """Whether the node may go wrong unless its operands lie in memory as they do in eager mode."""
    if name_of(node):
        return name_of(node).startswith(("as_strided", "view_as_complex", "resize"))
    return isinstance(node.target, torch._ops.OperatorBase) and getattr(node.target, "namespace", "") != "evtc"


def _returned(graph: Graph) -> list[Node]:
    (output,) = graph.find_nodes(op="output")
    results = torch.utils._pytree.tree_leaves(output.args)
    places = output.meta.get("user_visible_output_idxs", range(len(results)))
    return [results[place] for place in places if tensor_of(results[place]) is not None]


def _is_part_of_an_image(node: Node) -> bool:
    """Inductor would return a dense copy of it, had the image become channels last."""
    base = base_of(node)
    return is_generated(base) and len(shape_of(base)) > 2 and count(shape_of(node)) != count(shape_of(base))


def _spare_columns(node: Node) -> int:
    """What to add to the rows of a large tensor to align them."""
    length = shape_of(node)[-1]
    if not isinstance(length, int) or length < _SHORTEST_ROW_PADDED or bytes_of(node) < _FEWEST_BYTES_PADDED:
        return 0
    return -length % _PADDED_MULTIPLE if length * tensor_of(node).element_size() % ALIGNMENT else 0


def _copied_in_order(tensor: torch.Tensor, order: Axes) -> torch.Tensor:
    return tensor.new_empty_strided(tensor.shape, strides_in_order(tensor.shape, order)).copy_(tensor)


torch.library.define("evtc::in_order", "(Tensor tensor, int[] order) -> Tensor")
torch.library.impl("evtc::in_order", ("cpu", "cuda"), _copied_in_order)
torch.library.register_fake("evtc::in_order", _copied_in_order)


@register_lowering(torch.ops.evtc.in_order.default, type_promotion_kind=None)  # type: ignore[untyped-decorator]
def _lower_in_order(tensor: object, order: Axes) -> object:
    """Inductor's own operator for this takes strides, and cannot sort those that are symbolic."""
    return ExternKernel.require_stride_order(tensor, inverse(tuple(reversed(order))))


def _in_order(builder: Builder, node: Node, order: Axes) -> Node:
    """Inductor then stores the node in that order, and copies it only if it is in memory in another already."""
    return builder.call(torch.ops.evtc.in_order.default, node, list(order))


def store_sines(graph: Graph) -> None:
    """Inductor would compute a rotation's sines again for each head, which takes longer than all the rest of it."""
    pending, seen = [node for node in graph.nodes if name_of(node) in ("sin", "cos") and is_plain_tensor(node)], set()
    while pending:
        node = pending.pop()
        seen.add(node)
        readers, size = (
            [each for each in readers_of(node) if is_generated(each) and is_plain_tensor(each)],
            count(shape_of(node)),
        )
        pending += [each for each in readers if count(shape_of(each)) == size and each not in seen]
        large = (each for each in readers if bytes_of(each) >= _FEWEST_BYTES_ROTATED)
        if any(count(shape_of(each)) >= _FEWEST_READS_OF_A_SINE * size for each in large):
            stored = _in_order(Builder(node.next, tensor_of(node).fake_mode), node, memory_order(node))
            node.replace_all_uses_with(stored, lambda user, stored=stored: user is not stored)


def _widened(builder: Builder, node: Node, columns: int) -> Node:
    """With more columns, of zeros, and its order in memory."""
    order = memory_order(node)
    padding = [0, 0] * (len(order) - 1 - order.index(len(order) - 1)) + [0, columns]
    return builder.permute(
        builder.call(aten.constant_pad_nd.default, builder.permute(node, order), padding), inverse(order)
    )


def _with_factors(builder: Builder, product: Product) -> Product:
    """Each part's factor goes into its smaller operand."""
    parts = []
    for part in product.parts:
        side = "a" if bytes_of(part.a) < bytes_of(part.b) else "b"
        scaled = {} if part.alpha == 1 else {side: builder.call(aten.mul.Tensor, getattr(part, side), part.alpha)}
        parts.append(replace(part, **scaled))
    return replace(product, a=parts[0].a, b=parts[0].b, parts=tuple(parts))


class Layouts:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._aligned: dict[Node, Node] = {}
        self._keeps_strides = any(map(_relies_on_strides, graph.nodes)) or any(
            map(_is_part_of_an_image, _returned(graph))
        )

    def forget(self, nodes: list[Node]) -> None:
        self._aligned = {node: aligned for node, aligned in self._aligned.items() if aligned not in nodes}

    def spare_columns(self, product: Product, epilogue: Epilogue) -> int:
        """How many to add to B, so that an output such as the logits of 50,257 words is stored by TMA."""
        size = count(product.shape)
        loads, stores = (
            [node for node in nodes if count(shape_of(node)) == size] for nodes in (epilogue.loaded, epilogue.stored)
        )
        if product.kind != "gemm" or product.statement:
            return 0
        if (
            loads
            or epilogue.is_doubtful
            or epilogue.has_lookups
            or not stores
            or 4 * bytes_of(product.b) > bytes_of(product.node)
        ):
            return 0
        if not all(step.value.has_accums_axes and step.operands for step in list(epilogue.steps.values())[1:]):
            return 0
        is_seen = any(
            self._is_returned(node) or any(map(_relies_on_strides, readers_of(node))) for node in epilogue.stored
        )
        return 0 if is_seen else _spare_columns(product.node)

    def operands(self, builder: Builder, product: Product, spare_columns: int) -> list[Node]:
        if product.kind != "gemm":
            return [
                builder.permute(_in_order(builder, node, product.axes), product.axes) for node in (product.a, product.b)
            ]
        if product.parts:
            return list(_with_factors(builder, product).operands.values())
        b = _widened(builder, product.b, spare_columns) if spare_columns else product.b
        a = product.a.args[0] if product.is_gathered else product.a
        return [self._with_aligned_lines(builder, node) for node in (a, b)]

    def input(self, builder: Builder, product: Product, load: Load, spare_columns: int) -> Node:
        node = builder.reshape(load.node, load.shape)
        is_full = same_shape(permuted(load.shape, load.order), product.shape) and len(long_axes(load.shape)) > 1
        if product.kind != "gemm" and is_full and base_of(node).op != "placeholder":
            node = _in_order(builder, node, load.order)
        node = builder.permute(node, load.order)
        has_columns = spare_columns and load.shape and not same(shape_of(node)[-1], 1)
        return _widened(builder, node, spare_columns) if has_columns else node

    def output_order(self, product: Product, node: Node, value: Value) -> Axes:
        """As in eager mode, but the results of convolutions stay channels last where nothing can tell."""
        axes = range(len(value.shape))
        if product.kind != "gemm" and value.has_accums_axes and not (self._keeps_strides or self._is_returned(node)):
            return tuple(axes)
        places = inverse(memory_order(node))
        runs = sorted(value.runs(shape_of(node)), key=lambda run: places[run[1][0]])
        long = [axis for ours, _ in runs for axis in ours]
        return (*(axis for axis in axes if axis not in long), *long)

    def _is_returned(self, node: Node) -> bool:
        """Whether the caller gets the node or a view of it, and so expects eager mode's strides."""
        return any(base_of(result) is node for result in _returned(self._graph))

    def _with_aligned_lines(self, builder: Builder, node: Node) -> Node:
        """evtc would copy unaligned rows in each call. Inductor pads them as it computes them, and once for all."""
        if not has_unaligned_lines(node):
            return node
        if name_of(node) == "permute":
            return builder.permute(self._with_aligned_lines(builder, node.args[0]), tuple(node.args[1]))
        if node not in self._aligned and _spare_columns(node) and memory_order(node)[-1] == tensor_of(node).dim() - 1:
            self._aligned[node] = builder.narrow(_widened(builder, node, _spare_columns(node)), shape_of(node)[-1])
        return self._aligned.get(node, node)
