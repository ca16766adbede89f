"""Reads by index tensors: of a table's rows beside a product, and of the product's own columns."""

from typing import NamedTuple

import torch
from torch.fx import Node

from ._elementwise import check_readable
from ._graph import TYPE_NAMES, Refusal, is_plain_tensor, name_of, tensor_of

LOOKUPS = {"index", "embedding"}  # Inductor has turned index_select into the first


class Lookup(NamedTuple):
    """table[ids], for a matrix."""

    table: Node
    ids: Node
    wraps: bool  # negative ids count from the end

    @property
    def template(self) -> str:
        return "{0}[where({1} < 0, {1} + size(0, {0}), {1})]" if self.wraps else "{0}[{1}]"


def check_indices(ids: Node, reader: Node) -> None:
    check_readable(ids, reader)
    if tensor_of(ids).dtype not in (torch.int32, torch.int64):
        raise Refusal("its indices are not i32 or i64")


def lookup_of(node: Node) -> Lookup | None:
    if name_of(node) not in LOOKUPS or not is_plain_tensor(node) or tensor_of(node).dtype not in TYPE_NAMES:
        return None
    table, wraps = node.args[0], name_of(node) == "index"
    ids, *others = node.args[1] if wraps else node.args[1:2]
    if ids is None or any(others) or tensor_of(table).dim() != 2:
        return None
    try:
        check_readable(table, node)
        check_indices(ids, node)
    except Refusal:
        return None
    return Lookup(table, ids, wraps)
