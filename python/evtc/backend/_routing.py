"""Rewrites of the indexing around a product, as where a mixture of experts sorts its rows and then sums them again."""

import contextlib
import functools
import operator

import torch
from torch.fx import Graph, Node

from ._consistency import inherit_marks, is_repeated, is_same_value
from ._elementwise import constant_of
from ._graph import (
    RESHAPES,
    Builder,
    Refusal,
    arguments_of,
    aten,
    erase_unused,
    is_plain_tensor,
    name_of,
    prims,
    shape_of,
    tensor_of,
)
from ._products import only_gathers_rows
from ._shapes import same, same_shape

_MOST_ROWS_ADDED = 16


def _only_index(node: Node) -> Node | None:
    """Of an index or an index_put that picks along the first axis."""
    first, *others = node.args[1]
    is_integer = first is not None and tensor_of(first).dtype in (torch.int32, torch.int64)
    return first if is_integer and not others else None


def _counts_up(node: Node) -> bool:
    return name_of(node) == "iota" and (node.kwargs["start"], node.kwargs["step"]) == (0, 1)


def _is_permutation(node: Node) -> bool:
    """Whether it is a vector with each of its own places once: a sort's indices, or the inverse of such a vector."""
    if not is_plain_tensor(node) or tensor_of(node).dim() != 1:
        return False
    if node.target is operator.getitem:
        return name_of(node.args[0]) == "sort" and node.args[1] == 1
    if name_of(node) != "index_put" or arguments_of(node)["accumulate"] or not (places := _only_index(node)):
        return False
    is_whole = all(same_shape(shape_of(each), shape_of(node)) for each in (places, node.args[2]))
    return is_whole and _counts_up(node.args[2]) and _is_permutation(places)


def _divided(ids: Node) -> tuple[Node, int]:
    """The dividend and the divisor, which may be 1."""
    is_floor = name_of(ids) == "floor_divide" or (name_of(ids) == "div" and ids.kwargs.get("rounding_mode"))
    return (ids.args[0], ids.args[1]) if is_floor and type(ids.args[1]) is int and ids.args[1] > 0 else (ids, 1)


def _gather_in_place_of(scatter: Node) -> None:
    zeros, _, rows = scatter.args[:3]
    ids = _only_index(scatter)
    if not (ids and arguments_of(scatter)["accumulate"] and constant_of(zeros) == 0 and is_plain_tensor(scatter)):
        return
    (order, share), (length, *row) = _divided(ids), shape_of(scatter)
    if not (row and _is_permutation(order) and same_shape(shape_of(order), (length * share,))):
        return
    if not same_shape(shape_of(rows), (length * share, *row)):
        return
    builder, kind = Builder(scatter, tensor_of(scatter).fake_mode), tensor_of(order)
    (count,), where = builder.extents(shape_of(order)), {"dtype": kind.dtype, "device": kind.device}
    places = builder.call(prims.iota.default, count, start=0, step=1, requires_grad=False, **where)
    inverse = builder.call(aten.index_put.default, builder.call(aten.empty_like.default, order), [order], places)
    result = builder.call(aten.index.Tensor, rows, [inverse])
    if share > 1:
        result = builder.call(aten.sum.dim_IntList, builder.reshape(result, (length, share, *row)), [1])
    builder.replace(scatter, result)
    erase_unused([scatter])


def gather_gradients(joint: Graph) -> None:
    """The gradient of x[order // c] adds rows into zeros. If `order` is a permutation, each row has c known terms."""
    for node in [node for node in joint.nodes if name_of(node) == "index_put"]:
        with contextlib.suppress(Refusal):
            _gather_in_place_of(node)


def drop_hidden_mask(product: Node) -> None:
    """Rows that are masked in the result need no mask in the operand, and the kernel can then gather them."""
    operand, (result, *others) = product.args[0], product.users
    if name_of(product) != "_grouped_mm" or tensor_of(product).dim() != 2 or others or len(operand.users) > 1:
        return
    if name_of(operand) != "where" or name_of(result) != "where" or result.args[1:].count(product) != 1:
        return
    mask, rows = operand.args[0], operand.args[result.args.index(product)]
    is_alike = is_same_value(mask, result.args[0]) and same_shape(shape_of(mask), (shape_of(product)[0], 1))
    is_whole = same_shape(shape_of(rows), shape_of(operand)) and tensor_of(rows).dtype == tensor_of(operand).dtype
    if is_alike and is_whole and tensor_of(product.args[1]).dim() == 3 and only_gathers_rows(rows):
        product.update_arg(0, rows)
        erase_unused([operand])


def _add_one_by_one(lookup: Node) -> None:
    picked, ids = lookup, _only_index(lookup)
    while len(picked.users) == 1 and name_of(next(iter(picked.users))) in RESHAPES:
        (picked,) = picked.users
    total, *others = picked.users
    if not ids or others or total.target is not aten.sum.dim_IntList or is_repeated(total):
        return
    (*leading, columns), axes, dtype = shape_of(picked), total.args[1] or [], tensor_of(total).dtype
    if not is_plain_tensor(total) or len(axes) != 1 or dtype != tensor_of(picked).dtype or not dtype.is_floating_point:
        return
    axis = axes[0] % (len(leading) + 1)
    terms = leading[axis] if axis < len(leading) and same(columns, shape_of(lookup)[-1]) else None
    if not isinstance(terms, int) or not 1 < terms <= _MOST_ROWS_ADDED:
        return
    builder = Builder(total, tensor_of(total).fake_mode)
    ids, convert = builder.reshape(ids, tuple(leading)), prims.convert_element_type.default
    columns_of_ids = [builder.call(aten.select.int, ids, axis, place) for place in range(terms)]
    rows = [builder.call(aten.index.Tensor, lookup.args[0], [each]) for each in columns_of_ids]
    wide = [builder.call(convert, each, torch.float32) for each in rows]
    result = builder.call(convert, functools.reduce(functools.partial(builder.call, aten.add.Tensor), wide), dtype)
    inherit_marks(result, total)
    builder.replace(total, builder.reshape(result, shape_of(total)))
    erase_unused([total])


def add_picked_rows(result: Node) -> None:
    """Inductor reduces over a few rows picked from a call's result at a third of the speed at which it adds them."""
    for user in [user for user in result.users if name_of(user) == "index" and user.args[0] is result]:
        if tensor_of(result).dim() == 2:
            with contextlib.suppress(Refusal):
                _add_one_by_one(user)
