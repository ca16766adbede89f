"""The matrix products and convolutions of a graph, in evtc's terms."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.fx import Node

from ._consistency import REPEATED, is_repeated
from ._graph import (
    MATRIX_PRODUCTS,
    SCALED_PRODUCTS,
    UNTRANSLATED_PRODUCTS,
    Builder,
    Refusal,
    arguments_of,
    aten,
    erase_unused,
    is_plain_tensor,
    memory_order,
    name_of,
    operator_of,
    shape_of,
    tensor_of,
)
from ._kernel import allows_tf32
from ._shapes import Axes, Extent, Shape, channels_last, count, permuted, same_shape, with_rank

_OPERAND_TYPES = (torch.float16, torch.bfloat16, torch.float32)
_SCALED_TYPES = (torch.float8_e4m3fn, torch.float8_e5m2)
_BLOCK = 128  # of k, and of the rows or columns that may share a scale
_RECIPES = ([0], [1])  # of _scaled_mm_v2: a scale for the tensor, or for each row or column
_GROUPED_ALIGNMENT = 16  # bytes, of the lines of grouped_mm's tensors


@dataclass
class Product:
    """The node's value is alpha * accum + beta * addend.

    Joined along k, the node is the sum of the parts. Along n it is the first, and each has its own columns of accum.
    """

    node: Node
    a: Node
    b: Node
    options: dict[str, Any] = field(default_factory=dict)  # of evtc.gemm or evtc.conv
    addend: Node | None = None
    alpha: float = 1
    beta: float = 1
    offsets: Node | None = None
    is_gathered: bool = False  # the kernel reads the rows of `a` from where that takes them
    factors: tuple[Node, ...] = ()  # which multiply accum as alpha does
    block_scales: tuple[Node, ...] = ()  # matmul's scale_a and scale_b
    parts: tuple["Product", ...] = ()
    joined_along: str = ""

    @property
    def pieces(self) -> tuple["Product", ...]:
        """What a library would compute in one call each."""
        return self.parts or (self,)

    @property
    def members(self) -> list[Node]:
        return [piece.node for piece in self.pieces]

    @property
    def starts(self) -> tuple["Product", ...]:
        """Those at whose nodes the epilogue starts."""
        return self.parts if self.joined_along == "n" else (self,)

    @property
    def operands(self) -> dict[str, Node]:
        """By their names in the program."""
        operands = {"A": self.a, "B": self.b}
        for place, part in enumerate(self.parts[1:], 1):
            operands |= {f"A{place}": part.a} if self.joined_along == "k" else {}
            operands[f"B{place}"] = part.b
        return operands

    @property
    def kind(self) -> str:
        return str(self.options.get("kind", "gemm"))

    @property
    def axes(self) -> Axes:
        """PyTorch's axes in the order that evtc has them, for the operands and the result alike."""
        rank = tensor_of(self.members[0]).dim()
        return tuple(range(rank)) if self.kind == "gemm" else channels_last(rank)

    @property
    def shape(self) -> Shape:
        """That of accum."""
        shape = permuted(shape_of(self.members[0]), self.axes)
        return (shape[0], sum(part.shape[1] for part in self.parts)) if self.joined_along == "n" else shape

    @property
    def statement(self) -> str:
        """What the program needs before its epilogue, if anything."""
        lefts, rights = (", ".join(name for name in self.operands if name[0] == side) for side in "AB")
        if self.joined_along == "n":
            return f"accum = A @ concat(({rights}), dim=1)\n"
        if self.joined_along == "k":
            return f"accum = concat(({lefts}), dim=1) @ concat(({rights}), dim=0)\n"
        if self.block_scales:
            return "accum = matmul(A, B, scale_a=scale_a, scale_b=scale_b)\n"
        left = "A[rows]" if self.is_gathered else "A"
        return f"accum = matmul({left}, B, offsets=ends)\n" if self.offsets else ""

    @property
    def multiplications(self) -> int:
        if self.parts:
            return sum(part.multiplications for part in self.parts)
        a, b, result = shape_of(self.a), shape_of(self.b), shape_of(self.node)
        if self.offsets:
            return count(a) * count(b[-1:])
        if self.kind == "gemm":
            return count(result) * count(a[-1:])
        return count(result if self.kind == "fprop" else a) * count((result if self.kind == "wgrad" else b)[1:])


def _matrix_product(node: Node) -> Product:
    if name_of(node) in ("mm", "bmm"):
        return Product(node, *node.args[:2])
    arguments = arguments_of(node)
    addend, a, b = node.args[:3]
    if not all(isinstance(arguments[name], int | float) for name in ("alpha", "beta")):
        raise Refusal("alpha or beta is not a constant")
    return Product(node, a, b, {}, addend if arguments["beta"] else None, arguments["alpha"], arguments["beta"])


def _are_block_scales(product: Product, scale_a: Node, scale_b: Node) -> bool:
    (m, k), n = shape_of(product.a), shape_of(product.b)[1]
    rows, blocks, columns = ((extent + _BLOCK - 1) // _BLOCK for extent in (m, k, n))
    forms = [((m, blocks), (blocks, columns)), ((m, blocks), (blocks, n)), ((rows, blocks), (blocks, n))]
    return any(same_shape(left, shape_of(scale_a)) and same_shape(right, shape_of(scale_b)) for left, right in forms)


def _scaled_product(node: Node) -> Product:
    arguments, (a, b) = arguments_of(node), node.args[:2]
    product, scales = Product(node, a, b, addend=arguments["bias"]), (arguments["scale_a"], arguments["scale_b"])
    is_second_version = name_of(node) == "_scaled_mm_v2"
    if is_second_version:
        is_plain = not any([*arguments["swizzle_a"], *arguments["swizzle_b"]]) and not arguments["contraction_dim"]
        if not (is_plain and list(arguments["recipe_a"]) in _RECIPES and list(arguments["recipe_b"]) in _RECIPES):
            raise Refusal("its scales are not for each tensor, row or column")
        scales = tuple(scale for (scale,) in scales)
    if arguments.get("scale_result") or tensor_of(node).dtype not in _OPERAND_TYPES:
        raise Refusal("its result is scaled, or has 8 bits")
    if any(tensor_of(each).dtype != torch.float32 or tensor_of(each).device != tensor_of(a).device for each in scales):
        raise Refusal("its scales are not f32, or are on another device")
    lines = (shape_of(a)[0], 1), (1, shape_of(b)[1])
    shapes = [with_rank(shape_of(scale), 2) for scale in scales]
    if all(same_shape(shape, (1, 1)) or same_shape(shape, line) for shape, line in zip(shapes, lines, strict=True)):
        return replace(product, factors=scales)
    if is_second_version or not _are_block_scales(product, *scales):
        raise Refusal(f"its scales are not for each tensor, row, column or block of {_BLOCK}")
    return replace(product, block_scales=scales)


def counted_from_the_start(builder: Builder, indices: Node, extent: Extent) -> Node:
    """PyTorch counts negative indices from the end, and evtc does not."""
    wrapped = builder.call(aten.add.Tensor, indices, *builder.extents([extent]))
    return builder.call(aten.where.self, builder.call(aten.lt.Scalar, indices, 0), wrapped, indices)


def only_gathers_rows(node: Node) -> bool:
    """Whether it is x[rows], for one reader, from an x that a mainloop can gather from."""
    if name_of(node) != "index" or len(node.users) > 1 or len(node.args[1]) != 1:
        return False
    source, rows = node.args[0], node.args[1][0]
    is_vector = tensor_of(rows).dim() == 1 and tensor_of(rows).dtype in (torch.int32, torch.int64)
    is_beside = tensor_of(rows).device == tensor_of(source).device
    return is_vector and is_beside and is_plain_tensor(source) and memory_order(source) == (0, 1)


def _grouped_product(node: Node) -> Product:
    arguments, (a, b) = arguments_of(node), node.args[:2]
    if arguments["bias"] is not None or tensor_of(a).dim() > tensor_of(b).dim():
        raise Refusal("it has a bias, or its offsets divide the columns")
    if count(shape_of(node)[-1:]) * tensor_of(node).element_size() % _GROUPED_ALIGNMENT:
        raise Refusal("PyTorch pads its rows, and a later grouped_mm may rely on that")
    has_groups_of_rows = tensor_of(a).dim() < tensor_of(b).dim()
    return Product(node, a, b, offsets=arguments["offs"], is_gathered=has_groups_of_rows and only_gathers_rows(a))


def _convolution(node: Node) -> Product:
    arguments = arguments_of(operator_of(node))
    options = {name: arguments[name] for name in ("stride", "padding", "dilation", "groups")}
    if any(isinstance(value, Node) for value in torch.utils._pytree.tree_leaves(options)):
        raise Refusal("its stride, padding, dilation or groups are not constants")
    if not all(isinstance(extent, int) for extent in shape_of(arguments["weight"])[2:]):
        raise Refusal("its window has a dynamic size")  # Inductor fails to compare the strides that would follow
    # A transposed convolution is a plain one's gradient, so its input and its result change places.
    forward, backward = ("dgrad", "fprop") if arguments["transposed"] else ("fprop", "dgrad")
    if name_of(node) == "convolution":
        return Product(node, arguments["input"], arguments["weight"], {"kind": forward, **options}, arguments["bias"])
    if node.args[1] == 0:
        return Product(node, arguments["grad_output"], arguments["weight"], {"kind": backward, **options})
    a, b = ("input", "grad_output") if arguments["transposed"] else ("grad_output", "input")
    return Product(node, arguments[a], arguments[b], {"kind": "wgrad", **options})


def read_product(node: Node) -> Product:
    if name_of(node) in UNTRANSLATED_PRODUCTS:
        raise Refusal("the back end has no translation of this operator")
    if name_of(node) == "_grouped_mm":
        product = _grouped_product(node)
    elif name_of(node) in SCALED_PRODUCTS:
        product = _scaled_product(node)
    else:
        product = _matrix_product(node) if name_of(node) in MATRIX_PRODUCTS else _convolution(node)
    if not all(map(is_plain_tensor, (node, product.a, product.b))):
        raise Refusal("it is empty or sparse, or its size depends on data")
    a, b, result = map(tensor_of, (product.a, product.b, node))
    is_scaled = name_of(node) in SCALED_PRODUCTS and a.dtype in _SCALED_TYPES and b.dtype in _SCALED_TYPES
    if not (is_scaled or (a.dtype == b.dtype and a.dtype in _OPERAND_TYPES)) or result.dtype not in _OPERAND_TYPES:
        raise Refusal(f"its operands are {str(a.dtype).removeprefix('torch.')}")
    if not (a.is_cpu or (a.is_cuda and not torch.version.hip)):
        raise Refusal(f"it is on {a.device}")
    if is_repeated(node):
        raise Refusal(REPEATED)
    if a.dtype == torch.float32 and a.is_cuda and allows_tf32(product.kind != "gemm"):
        product.options["dtype"] = "tf32"
    return product


def drop_if_unread(node: Node) -> bool:
    """With an alpha of 0, BLAS reads neither operand, so NaNs in them do not count."""
    if name_of(node) not in ("addmm", "baddbmm") or arguments_of(node)["alpha"] != 0:
        return False
    builder, beta, result = Builder(node, tensor_of(node).fake_mode), arguments_of(node)["beta"], tensor_of(node)
    rest = builder.call(aten.full.default, builder.extents(shape_of(node)), 0, dtype=result.dtype, device=result.device)
    builder.replace(node, builder.call(aten.add.Tensor, rest, node.args[0], alpha=beta) if beta else rest)
    erase_unused([node])
    return True


def retire_gradient(node: Node) -> None:
    """Stops a convolution_backward from computing this item of its result."""
    backward, place = node.args
    backward.update_arg(10, [wanted and index != place for index, wanted in enumerate(backward.args[10])])
    backward.meta["val"] = tuple(None if index == place else item for index, item in enumerate(backward.meta["val"]))
