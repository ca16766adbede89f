"""Shapes whose extents may be symbolic. Nothing here adds a guard: extents are the same only if their formulas are."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

Extent: TypeAlias = Any  # an int or a torch.SymInt
Shape = tuple[Extent, ...]
Axes = tuple[int, ...]


def simplified(extent: Extent) -> Extent:
    return extent if isinstance(extent, int) or not extent.node.expr.is_number else int(extent.node.expr)


def example(extent: Extent) -> int | None:
    """The extent in the call that is being compiled. None if it depends on data."""
    hint = extent if isinstance(extent, int) else extent.node.hint
    return None if hint is None else int(hint)


def examples(extents: Sequence[Extent]) -> tuple[int, ...]:
    return tuple(example(extent) or 0 for extent in extents)


def count(shape: Sequence[Extent]) -> int:
    """The elements in the call that is being compiled."""
    return math.prod(examples(shape))


def same(left: Extent, right: Extent) -> bool:
    left, right = (extent if isinstance(extent, int) else extent.node.expr.expand() for extent in (left, right))
    return bool(left == right)


def same_shape(left: Shape, right: Shape) -> bool:
    return len(left) == len(right) and all(map(same, left, right))


def with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def permuted(shape: Shape, order: Axes) -> Shape:
    return tuple(shape[axis] for axis in order)


def inverse(order: Axes) -> Axes:
    return tuple(order.index(axis) for axis in range(len(order)))


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, extent in enumerate(shape) if not same(extent, 1)]


def matching_runs(left: Shape, right: Shape) -> list[tuple[Axes, Axes]]:
    """For a reshape: the shortest runs of axes that hold the same elements on both sides, less axes of extent 1."""
    sides = (long_axes(left), long_axes(right))
    runs: list[tuple[Axes, Axes]] = []
    ours: Axes = ()
    theirs: Axes = ()
    while sides[0] or sides[1]:
        if sides[0] and (not sides[1] or count(permuted(left, ours)) <= count(permuted(right, theirs))):
            ours += (sides[0].pop(0),)
        else:
            theirs += (sides[1].pop(0),)
        if same(math.prod(permuted(left, ours)), math.prod(permuted(right, theirs))):
            runs.append((ours, theirs))
            ours = theirs = ()
    return [*runs, (ours, theirs)] if ours or theirs else runs


def strides_in_order(shape: Shape, order: Axes) -> Shape:
    """Dense strides, with `order` running from the outermost axis to the innermost."""
    return tuple(math.prod(permuted(shape, order[place + 1 :])) for place in inverse(order))


def channels_last(rank: int) -> Axes:
    return (0, *range(2, rank), 1)
