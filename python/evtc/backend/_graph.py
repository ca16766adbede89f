"""Questions about the nodes of an ATen graph, and a way to add some."""

import functools
import operator
import re
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from ._shapes import Axes, Extent, Shape, count, example, same, same_shape, simplified

aten, prims = torch.ops.aten, torch.ops.prims

TYPE_NAMES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32", torch.bool: "bool"}
NARROW_FLOATS = (torch.float16, torch.bfloat16)
RESHAPES = {"view", "reshape", "_unsafe_view", "squeeze", "unsqueeze", "alias"}
SPLITS = {"split", "split_with_sizes"}
MATRIX_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm"}
SCALED_PRODUCTS = {"_scaled_mm", "_scaled_mm_v2"}
UNTRANSLATED_PRODUCTS = {
    "_int_mm",
    "_scaled_grouped_mm",
    "_scaled_grouped_mm_v2",
    "_weight_int4pack_mm",
    "_weight_int8pack_mm",
}
_PRODUCTS = MATRIX_PRODUCTS | SCALED_PRODUCTS | UNTRANSLATED_PRODUCTS | {"convolution", "_grouped_mm"}
_VIEWS = RESHAPES | SPLITS | {"permute", "expand", "slice", "select"}
_INLINING = {"convert_element_type", "sum", "mean", "amax", "amin", "var_mean", "gather", "cat", "constant_pad_nd"}
_SYMBOLIC_OPERATORS = {"Add": operator.add, "Mul": operator.mul, "FloorDiv": operator.floordiv, "Pow": operator.pow}


class Refusal(Exception):
    """Why something stays with Inductor."""


@functools.cache
def _name_of_operator(target: Any) -> str:
    is_own = target.namespace in ("aten", "prims") and target != aten.view.dtype
    return str(target).split(".")[1] if is_own else ""


def name_of(node: Node) -> str:
    """The name of an operator of PyTorch's own, without its overload. Empty for any other node."""
    return _name_of_operator(node.target) if isinstance(node.target, torch._ops.OpOverload) else ""


def tensor_of(node: Any) -> Any:
    """The fake tensor that stands for a node's result, or None."""
    value = node.meta.get("val") if isinstance(node, Node) else None
    return value if isinstance(value, torch.Tensor) else None


def shape_of(node: Node) -> Shape:
    return tuple(map(simplified, tensor_of(node).shape))


def bytes_of(node: Node) -> int:
    return 0 if tensor_of(node) is None else count(shape_of(node)) * int(tensor_of(node).element_size())


def arguments_of(node: Node) -> dict[str, Any]:
    """By their names in the operator's schema, with its defaults."""
    schema = node.target._schema.arguments
    defaults = {argument.name: argument.default_value for argument in schema}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def is_plain_tensor(node: Node) -> bool:
    tensor = tensor_of(node)
    return tensor is not None and tensor.layout == torch.strided and all(map(example, tensor.shape))


def memory_order(node: Node) -> Axes:
    """The axes, from the outermost in memory to the innermost."""
    strides = [example(stride) or 0 for stride in tensor_of(node).stride()]
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


def is_view(node: Node) -> bool:
    return name_of(node) in _VIEWS or (node.target is operator.getitem and name_of(node.args[0]) in SPLITS)


def may_alias(node: Node) -> bool:
    """Whether it is any of PyTorch's views, and not just one of those that an epilogue can follow."""
    source = operator_of(node)
    return is_view(node) or (isinstance(source.target, torch._ops.OpOverload) and bool(source.target.is_view))


def base_of(node: Node) -> Node:
    while may_alias(node):
        node = node.args[0]
    return node


def readers_of(node: Node) -> Iterator[Node]:
    """The users of a node and of its views, other than those views."""
    pending = list(node.users)
    while pending:
        user = pending.pop()
        if may_alias(user):
            pending += user.users
        else:
            yield user


def is_generated(node: Node) -> bool:
    """Whether Inductor writes the node's kernel itself, and can compute element-wise operands within it."""
    return name_of(node) in _INLINING or (bool(name_of(node)) and torch.Tag.pointwise in node.target.tags)


def operator_of(node: Node) -> Node:
    """Some nodes, such as a convolution's gradients, are items of their operator's result."""
    return node.args[0] if node.target is operator.getitem else node


def is_product(node: Node) -> bool:
    if node.target is operator.getitem:
        return name_of(operator_of(node)) == "convolution_backward" and node.args[1] < 2
    return name_of(node) in _PRODUCTS


def is_backward(graph: Graph) -> bool:
    return any(node.name.startswith("tangents") for node in graph.find_nodes(op="placeholder"))


def origin_of(node: Node) -> str:
    """The name of the operator that eager mode would run, of whose decomposition the node is a part."""
    origin = node.meta.get("original_aten")
    return _name_of_operator(origin) if isinstance(origin, torch._ops.OpOverload) else ""


def module_of(node: Node) -> str:
    meta = operator_of(node).meta
    stack = meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack") or {"": ("",)}
    path = re.sub(r"\._modules\['(.*?)'\]", r".\1", list(stack.values())[-1][0])
    return re.sub(r"^[LG]\['(.*?)'\]", r"\1", path).removeprefix("self.").removeprefix("fn.")


def has_effects(node: Node) -> bool:
    if node.op != "call_function":
        return bool(node.op != "get_attr")
    if isinstance(node.target, torch._ops.OpOverload):
        return bool(node.target._schema.is_mutable or not node.target._schema.returns)
    return isinstance(node.target, torch._ops.HigherOrderOperator)


def erase_unused(nodes: Iterable[Node]) -> None:
    """Erases those that nothing uses, and whatever only they used."""
    pending, erased = list(nodes), set()
    while pending:
        node = pending.pop()
        if node not in erased and not node.users and node.op == "call_function" and not has_effects(node):
            pending += node.all_input_nodes
            node.graph.erase_node(node)
            erased.add(node)


class Builder:
    """Adds nodes, with their fake results, just before one that exists."""

    def __init__(self, before: Node, fake_mode: Any) -> None:
        self._graph: Graph = before.graph
        self._before, self._fake_mode = before, fake_mode
        self.added: list[Node] = []
        self._replaced: list[tuple[Node, Node]] = []
        self._earlier_values: dict[Node, Any] = {}

    def call(self, target: Any, *arguments: Any, **keywords: Any) -> Node:
        with self._graph.inserting_before(self._before):
            node = self._graph.call_function(target, arguments, keywords)
        self.added.append(node)
        self._evaluate(node)
        return node

    def replace(self, node: Node, new: Node) -> None:
        """The new one may have other strides, which its views then inherit."""
        self._replaced.append((node, new))
        pending = node.replace_all_uses_with(new)
        while pending:
            user = pending.pop()
            if may_alias(user) and "val" in user.meta and (tensor_of(user) is None or is_plain_tensor(user)):
                self._earlier_values.setdefault(user, user.meta["val"])
                self._evaluate(user)
                pending += user.users

    def undo(self) -> None:
        for node, new in self._replaced:
            new.replace_all_uses_with(node)
        for node, value in self._earlier_values.items():
            node.meta["val"] = value
        erase_unused(self.added)

    def extents(self, shape: Iterable[Extent]) -> list[Node | int]:
        return [extent if isinstance(extent, int) else self._formula(extent.node.expr) for extent in shape]

    def reshape(self, node: Node, shape: Shape) -> Node:
        return node if same_shape(shape_of(node), shape) else self.call(aten.reshape.default, node, self.extents(shape))

    def permute(self, node: Node, order: Axes) -> Node:
        return node if list(order) == sorted(order) else self.call(aten.permute.default, node, list(order))

    def narrow(self, node: Node, length: Extent) -> Node:
        """To the first `length` along the last axis."""
        return node if same((1, *shape_of(node))[-1], length) else self.call(aten.slice.Tensor, node, -1, 0, length)

    def _evaluate(self, node: Node) -> None:
        fakes, keywords = map_arg((node.args, node.kwargs), lambda argument: argument.meta["val"])
        with self._fake_mode:
            node.meta["val"] = node.target(*fakes, **keywords)

    def _formula(self, formula: Any) -> Node | int:
        if formula.is_Integer:
            return int(formula)
        if type(formula).__name__ in _SYMBOLIC_OPERATORS:
            combine = functools.partial(self.call, _SYMBOLIC_OPERATORS[type(formula).__name__])
            return functools.reduce(combine, map(self._formula, formula.args))
        for node in self._graph.find_nodes(op="placeholder"):
            if isinstance(node.meta.get("val"), torch.SymInt) and node.meta["val"].node.expr == formula:
                return node
            for axis, extent in enumerate(() if tensor_of(node) is None else shape_of(node)):
                if not isinstance(extent, int) and extent.node.expr == formula:
                    return self.call(aten.sym_size.int, node, axis)
        raise Refusal(f"the extent {formula} does not follow simply from the graph's inputs")
