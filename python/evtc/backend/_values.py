"""Where a node's elements lie in the program.

Views are put off for as long as possible. The program goes on in accum's shape, and the graph views its inputs and
outputs to match, which costs nothing. So the text holds no sizes, and one kernel serves every layer and batch size.
"""

from dataclasses import dataclass, replace

from ._graph import Refusal
from ._shapes import Axes, Shape, long_axes, matching_runs, permuted, same, same_shape, with_rank
from ._terms import Term


@dataclass(frozen=True)
class Value:
    """A node is the term, permuted by `order` and then given the node's shape."""

    term: Term
    shape: Shape  # the term's
    order: Axes
    columns: int | None  # the term's axis along which accum's columns are adjacent
    has_accums_axes: bool = True
    is_late: bool = False  # known only after the product's kernel, since it needs a reduction over several tiles
    is_exchanged: bool = False  # late, unless the blocks of a cluster exchange their parts of each row
    whole: "Value | None" = None  # what it is a reduction of

    def runs(self, shape: Shape) -> list[tuple[Axes, Axes]]:
        """Pairs runs of the term's axes with runs of the axes of its node, which has `shape`."""
        runs = matching_runs(permuted(self.shape, self.order), shape)
        return [(permuted(self.order, places), axes) for places, axes in runs]

    def axes_for(self, shape: Shape, axes: set[int]) -> set[int] | None:
        """The term's axes that are these of its node, or None if one of them is so only in part."""
        touched = [(ours, theirs) for ours, theirs in self.runs(shape) if axes.intersection(theirs)]
        is_whole = all(axes.issuperset(theirs) for _, theirs in touched)
        return {axis for ours, _ in touched for axis in ours} if is_whole else None

    def shape_for(self, shape: Shape, operand_shape: Shape) -> Shape | None:
        """The shape that an operand needs beside the term, or None if it broadcasts along a part of an axis."""
        axes = self.axes_for(shape, set(long_axes(with_rank(operand_shape, len(shape)))))
        return (
            None if axes is None else tuple(self.shape[axis] if axis in axes else 1 for axis in range(len(self.shape)))
        )

    def lines_up_with(self, lead: "Value", shape: Shape) -> bool:
        """Whether it has `shape`, and its axes mean what those of `lead` do."""
        axes = long_axes(shape)
        ours, theirs = ([axis for axis in value.order if axis in axes] for value in (self, lead))
        return same_shape(self.shape, shape) and ours == theirs

    def settled(self, shape: Shape) -> "Value":
        """With the views done in the program, so that the term has its node's shape."""
        term, identity = self.term, tuple(range(len(shape)))
        if list(self.order) != sorted(self.order):
            term = Term(f"permute({{0}}, {self.order})", (term,))
        if not same_shape(permuted(self.shape, self.order), shape):
            term = Term(f"reshape({{0}}, {_shape_text(permuted(self.shape, self.order), shape)})", (term,))
        columns = next((theirs[-1] for ours, theirs in self.runs(shape) if ours[-1:] == (self.columns,)), None)
        has_accums_axes = self.has_accums_axes and term is self.term
        return Value(term, shape, identity, columns, has_accums_axes, self.is_late, self.is_exchanged)

    def transposed(self, shape: Shape, order: Axes) -> "Value":
        """After a permute of its node."""
        runs = self.runs(shape)
        place_of = {axis: place for place, axis in enumerate(axis for axis in order if not same(shape[axis], 1))}
        if any(place_of[axis] != place_of[run[0]] + step for _, run in runs for step, axis in enumerate(run)):
            return replace(self.settled(shape), order=order)
        moved = [axis for ours, _ in sorted(runs, key=lambda run: place_of[run[1][0]]) for axis in ours]
        return replace(self, order=(*(axis for axis in self.order if axis not in moved), *moved))


def _shape_text(before: Shape, after: Shape) -> str:
    extents = []
    for extent in after:
        known = [f"size({axis}, {{0}})" for axis, other in enumerate(before) if same(extent, other)]
        extents.append(known[0] if known else str(extent) if isinstance(extent, int) else "-1")
    if extents.count("-1") > 1:
        raise Refusal("it needs an axis split into several of dynamic size")
    return f"({', '.join(extents)},)" if extents else "()"
