"""Turns the nodes that follow a product into terms, one at a time and in the graph's order."""

import itertools
import math
import operator
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import Node

from ._consistency import REPEATED, is_repeated, is_rounded
from ._elementwise import Formula, check_readable, constant_of, formula_of, is_comparison, is_exact
from ._graph import (
    NARROW_FLOATS,
    RESHAPES,
    SPLITS,
    TYPE_NAMES,
    Refusal,
    arguments_of,
    is_plain_tensor,
    is_view,
    name_of,
    origin_of,
    shape_of,
    tensor_of,
)
from ._lookups import LOOKUPS, Lookup, check_indices, lookup_of
from ._products import Product
from ._shapes import Extent, Shape, count, inverse, long_axes, matching_runs, permuted, same, same_shape, with_rank
from ._terms import ADD, COPY, MULTIPLY, SQUARE, SUBTRACT, Load, Number, Term, cast
from ._values import Value

_REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min"}
_WIDEST_ROW_IN_A_TILE = 256
_WIDEST_ROW_IN_A_CLUSTER = 2048
_GROUPS_IN_A_TILE = (8, 16, 32, 64, 128)
_RANDOM_INSTRUCTIONS = 35
_SUMEXP_INSTRUCTIONS = 8
_GATHER_INSTRUCTIONS = 6  # for each column, and each element that is picked


@dataclass
class Step:
    value: Value
    operands: tuple[Node, ...]  # the steps that it reads
    instructions: int = 0
    is_view: bool = False  # the graph can derive it from its operand as well as the program can
    reduces: str = ""  # "rows" or "columns", if over several tiles
    bypassed: tuple[Node, ...] = ()  # nodes before it whose work it does in another way
    is_doubtful: bool = False  # only the plan can tell whether it runs in the product's kernel
    needs_cluster: bool = False


class _Misfit(Refusal):
    """An operand cannot be viewed so as to line up with a value, perhaps because that one's views were put off."""

    def __init__(self) -> None:
        super().__init__("its operands' axes do not line up")


def _only_user(node: Node | None, name: str) -> Node | None:
    users = [user for user in node.users if name_of(user) == name] if node else []
    return users[0] if len(users) == 1 else None


def _reduced_axes(node: Node) -> set[int]:
    rank = tensor_of(node.args[0]).dim()
    return {axis % max(rank, 1) for axis in arguments_of(node).get("dim") or range(rank)}


def softmax_total(peak: Node) -> Node | None:
    """The node sum(exp(x - peak)), if `peak` is the maximum of x along the same axes."""
    if name_of(peak) != "amax" or not arguments_of(peak)["keepdim"]:
        return None
    shifted = _only_user(peak, "sub")
    total = _only_user(_only_user(shifted, "exp"), "sum")
    is_match = shifted and total and shifted.args == (peak.args[0], peak) and not shifted.kwargs
    is_match = is_match and tensor_of(total).dtype == tensor_of(peak).dtype
    return total if is_match and _reduced_axes(total) == _reduced_axes(peak) else None


def _dropout_chain(mask: Node) -> list[Node]:
    """The nodes from a mask back to its seed, if no other kernel, here or in the backward graph, draws its numbers."""
    if name_of(mask) != "gt" or constant_of(mask.args[1]) is None:
        return []
    chain = [mask.args[0]]
    if name_of(chain[0]) == "convert_element_type" and tensor_of(chain[0]).is_floating_point():
        chain.append(chain[0].args[0])
    if name_of(chain[-1]) != "inductor_random" or chain[-1].args[2] != "rand":
        return []
    chain.append(chain[-1].args[1])
    seeds = chain[-1].args[0] if name_of(chain[-1]) == "inductor_lookup_seed" else mask
    is_private = all(len(node.users) == 1 and "recompute" not in node.meta for node in chain)
    is_fresh = name_of(seeds) == "inductor_seeds" and all(user.op != "output" for user in seeds.users)
    return chain if is_private and is_fresh and sum(user.op != "output" for user in mask.users) == 1 else []


def _can_view(node: Node, shape: Shape) -> bool:
    extents, strides = shape_of(node), tensor_of(node).stride()
    pairs = (pair for axes, _ in matching_runs(extents, shape) for pair in itertools.pairwise(axes))
    return all(same(strides[outer], strides[inner] * extents[inner]) for outer, inner in pairs)


class Translator:
    def __init__(self, product: Product, inlined: Collection[Node] = (), is_widened: bool = False) -> None:
        """`inlined` are nodes, independent of the product, to compute and not load. A widened B has spare columns."""
        self._product, self._inlined, self._is_widened = product, inlined, is_widened
        self._shared: dict[object, Term] = {}
        self._peaks: dict[Node, Node] = {}  # of the totals of softmaxes
        self.steps: dict[Node, Step] = {}
        accum, first = Value(Term("accum"), product.shape, inverse(product.axes), len(product.shape) - 1), 0
        for start in product.starts:
            value = accum
            if product.joined_along == "n":
                value = _columns(accum, range(first, first + start.shape[-1]))
                first += start.shape[-1]
            self.steps[start.node] = Step(self._start(start, value), ())

    def add(self, node: Node) -> None:
        """Raises Refusal if the product's kernel cannot compute the node."""
        name = name_of(node)
        if name in SPLITS or name == "var_mean":  # their items are the steps that count
            step = Step(self.steps[node.args[0]].value, node.args[:1], is_view=True)
        elif tensor_of(node) is not None and not is_plain_tensor(node):
            raise Refusal("it is empty, or its size depends on data")
        elif is_repeated(node) and not (is_view(node) or is_exact(node)):
            raise Refusal(REPEATED)
        elif node in self._peaks:
            step = self._softmax_total(node, self._peaks[node])
        elif name in _REDUCTIONS:
            step = self._reduction(node, node)
        elif node.target is operator.getitem and name_of(node.args[0]) == "var_mean":
            step = self._reduction(node, node.args[0])
        elif name in RESHAPES or name in ("permute", "expand", "slice") or node.target is operator.getitem:
            step = self._view(node)
        elif name == "cat":
            step = self._concatenation(node)
        elif name == "gather":
            step = self._gather(node)
        elif name in LOOKUPS:
            raise Refusal("it picks whole rows or columns of the result, which must be stored first")
        else:
            step = self._elementwise(node)
        self.steps[node] = step

    def follower(self, node: Node) -> Node | None:
        """A later node that can now be added, although the nodes in between cannot."""
        total = softmax_total(node) if self.steps[node].reduces else None
        if total:
            self._peaks[total] = node
        return total

    def _start(self, product: Product, value: Value) -> Value:
        term = _scaled(value.term, product.alpha)
        for factor in product.factors:
            term = Term(MULTIPLY, (term, self._load(factor, shape_of(product.node), value)))
        if product.addend:
            check_readable(product.addend, product.node)
            if product.kind == "gemm":
                addend = self._load(product.addend, shape_of(product.node), value)
            else:
                addend = Load(product.addend, shape_of(product.addend))
            term = Term(ADD, (term, _scaled(addend, product.beta)))
        return replace(value, term=_result(product.node, COPY, (term,)))

    def _view(self, node: Node) -> Step:
        source = node.args[0].args[0] if node.target is operator.getitem else node.args[0]
        value, before, after = self.steps[source].value, shape_of(source), shape_of(node)
        view = Step(value, node.args[:1], is_view=True)
        if name_of(node) == "permute":
            return replace(view, value=value.transposed(before, tuple(axis % len(before) for axis in node.args[1])))
        if name_of(node) in RESHAPES or same_shape(with_rank(before, len(after)), after):
            return view
        if name_of(node) == "expand":
            return replace(view, value=_spread(value, before, after), is_doubtful=True, needs_cluster=value.is_late)
        arguments = arguments_of(node if name_of(node) == "slice" else node.args[0])
        axis = arguments["dim"] % len(before)
        if name_of(node) == "slice":
            start, step = arguments["start"] or 0, arguments["step"]
        else:
            start, step = sum(item.shape[axis] for item in node.args[0].meta["val"][: node.args[1]]), 1
        whole, length = before[axis], after[axis]
        if not all(isinstance(number, int) for number in (whole, length, start, step)):
            raise Refusal("its bounds are not constant")
        value, axes = _with_axes(value, before, {axis})
        if axes != {value.columns}:
            raise Refusal("it is not a range of the columns")
        start = max(start + whole, 0) if start < 0 else start
        is_a_chunk = step == 1 and whole in (2 * length, 3 * length, 4 * length) and start % length == 0
        is_doubtful = not is_a_chunk or bool(self._product.parts)
        return replace(view, value=_columns(value, range(start, whole, step)[:length]), is_doubtful=is_doubtful)

    def _concatenation(self, node: Node) -> Step:
        """Of columns, as in a rotary embedding, or along a new last axis, which interleaves them."""
        sources, shape = node.args[0], shape_of(node)
        if not all(source in self.steps for source in sources):
            raise Refusal("not all of its parts come from the product")
        if any(tensor_of(source).dtype != tensor_of(node).dtype for source in sources):
            raise Refusal("its parts differ in type")
        axis = arguments_of(node)["dim"] % len(shape)
        values = [self.steps[source].value.settled(shape_of(source)) for source in sources]
        interleaves = axis == len(shape) - 1 and all(same(value.shape[axis], 1) for value in values)
        if any(value.is_late or value.columns != axis - interleaves for value in values):
            raise Refusal("it does not join ranges of the columns")
        places = "".join(f"{{{place}}}, " for place in range(len(values)))
        term = Term(f"concat(({places}), dim={axis})", tuple(value.term for value in values))
        value = Value(term, shape, tuple(range(len(shape))), axis, has_accums_axes=False)
        return Step(value, tuple(node.all_input_nodes), is_doubtful=True)

    def _gather(self, node: Node) -> Step:
        """Of a few columns in each row, as of a target's logit."""
        source, ids = node.args[0], node.args[2]
        if source not in self.steps or ids in self.steps:
            raise Refusal("its indices come from the product")
        check_indices(ids, node)
        before, after = shape_of(source), shape_of(node)
        axis = node.args[1] % max(len(before), 1)
        value, axes = _with_axes(self.steps[source].value, before, {axis})
        if value.is_late or axes != {value.columns} or tensor_of(node).dtype not in TYPE_NAMES:
            raise Refusal("it does not pick among the columns")
        if not same_shape((*before[:axis], *after[axis : axis + 1], *before[axis + 1 :]), after):
            raise Refusal("it picks from only some of the rows")
        (columns,) = axes
        shape = (*value.shape[:columns], after[axis], *value.shape[columns + 1 :])
        reduces = _span_of(value, axes, self._product.shape[-1])
        result = replace(value, shape=shape, has_accums_axes=False, whole=None, is_late=bool(reduces))
        term = Term(f"take_along_axis({{0}}, {{1}}, dim={columns})", (value.term, self._load(ids, after, result)))
        instructions = _GATHER_INSTRUCTIONS * count(after[axis : axis + 1])
        return Step(replace(result, term=term), (source,), instructions, reduces=reduces, is_doubtful=True)

    def _reduction(self, node: Node, operator_node: Node) -> Step:
        source = operator_node.args[0]
        if not tensor_of(node).is_floating_point() or tensor_of(node).dtype not in TYPE_NAMES:
            raise Refusal("its result is not f32 or a 16-bit float")
        value, axes = _with_axes(self.steps[source].value, shape_of(source), _reduced_axes(operator_node))
        reduces = _span_of(value, axes, self._product.shape[-1])
        over = f"dim={tuple(sorted(axes))}, keepdim=True"
        operand = self._reducible(value, axes)
        operand = operand if tensor_of(source).is_floating_point() else cast(operand, "f32")
        template = f"{_REDUCTIONS.get(name_of(node), 'mean')}({{0}}, {over})"
        row = self._product.shape[-1]
        is_exchanged = reduces == "columns" and isinstance(row, int) and row <= _WIDEST_ROW_IN_A_CLUSTER
        is_exchanged = is_exchanged and softmax_total(node) is None  # whose total comes in one pass instead
        is_variance, is_late = node is not operator_node, bool(reduces)
        if is_variance and ((is_late and not is_exchanged) or arguments_of(operator_node).get("correction") != 0):
            raise Refusal("a variance is fused only without correction, and within a tile or a cluster")
        if is_variance and node.args[1] == 0:
            operand = Term(SQUARE, (Term(SUBTRACT, (operand, Term(template, (operand,)))),))
        shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(value.shape))
        result = replace(value, term=_result(node, template, (operand,)), shape=shape, whole=value)
        result = replace(result, is_late=is_late, is_exchanged=is_exchanged)
        needs_cluster = is_variance and is_late
        return Step(result, node.args[:1], 2, reduces=reduces, is_doubtful=needs_cluster, needs_cluster=needs_cluster)

    def _reducible(self, value: Value, axes: set[int]) -> Term:
        has_spares = self._is_widened and value.columns in axes
        return Term(f"{{0}}[..., :{self._product.shape[-1]}]", (value.term,)) if has_spares else value.term

    def _softmax_total(self, node: Node, peak: Node) -> Step:
        source, exponential = peak.args[0], node.args[0]
        value, axes = _with_axes(self.steps[source].value, shape_of(source), _reduced_axes(peak))
        template = f"sumexp({{0}}, dim={tuple(sorted(axes))}, keepdim=True)"
        step = self.steps[peak]
        result = replace(step.value, term=_result(node, template, (self._reducible(value, axes),)))
        bypassed = (exponential, exponential.args[0])
        return Step(result, (source, peak), _SUMEXP_INSTRUCTIONS, reduces=step.reduces, bypassed=bypassed)

    def _elementwise(self, node: Node) -> Step:
        formula, shape = formula_of(node), shape_of(node)
        values = {operand: self.steps[operand].value for operand in node.all_input_nodes if operand in self.steps}
        leads = [operand for operand in values if same_shape(with_rank(shape_of(operand), len(shape)), shape)]
        late = [value for value in values.values() if value.is_late]
        if not leads:
            return self._beside_whole_rows(node, formula, values)
        needs_cluster = 0 < len(late) < len(values)
        if needs_cluster and not all(value.is_exchanged for value in late):
            raise Refusal("it needs a reduction over several tiles")
        try:
            operands = self._operands(formula.operands, shape, values[leads[0]], values)
        except _Misfit:
            values = {
                source: value.settled(with_rank(shape_of(source), len(shape))) for source, value in values.items()
            }
            operands = self._operands(formula.operands, shape, values[leads[0]], values)
        value = replace(values[leads[0]], term=_applied(node, formula, operands))
        is_exchanged = all(each.is_exchanged for each in late)
        value = replace(value, is_late=bool(late) and not needs_cluster, is_exchanged=is_exchanged)
        sources = tuple(source for source in node.all_input_nodes if source in self.steps)  # now with a dropout's mask
        return Step(value, sources, formula.instructions, is_doubtful=needs_cluster, needs_cluster=needs_cluster)

    def _beside_whole_rows(self, node: Node, formula: Formula, values: dict[Node, Value]) -> Step:
        """Reductions meet an operand from elsewhere that is as large as what they reduced, as in a norm's gradient."""
        shape = shape_of(node)
        spread = {source: _spread(value, shape_of(source), shape) for source, value in values.items()}
        lead = next(iter(spread.values()))
        if not all(value.lines_up_with(lead, lead.shape) for value in spread.values()):
            raise _Misfit
        terms = {source: value.term for source, value in spread.items()}
        operands = tuple(terms.get(each) or self._independent(each, shape, lead) for each in formula.operands)
        needs_cluster = any(value.is_late for value in values.values())
        result = replace(lead, term=_applied(node, formula, operands))
        return Step(result, tuple(values), formula.instructions, is_doubtful=True, needs_cluster=needs_cluster)

    def _operands(
        self, given: tuple[Any, ...], shape: Shape, lead: Value, values: dict[Node, Value]
    ) -> tuple[Term, ...]:
        for source, value in values.items():
            needed = lead.shape_for(shape, shape_of(source))
            if needed is None or not value.lines_up_with(lead, needed):
                raise _Misfit
        terms = {source: value.term for source, value in values.items()}
        for source in given:
            if isinstance(source, Node) and source not in terms and not _dropout_chain(source):
                terms[source] = self._independent(source, shape, lead)
        # Masks come last, when no operand can turn out to be a misfit any more.
        return tuple(terms.get(source) or self._mask(source, shape, lead) for source in given)

    def _mask(self, mask: Any, shape: Shape, lead: Value) -> Term:
        chain = _dropout_chain(mask) if isinstance(mask, Node) else []
        is_like_accum = lead.has_accums_axes and same_shape(lead.shape, self._product.shape)
        if not (chain and is_like_accum and same_shape(shape_of(mask), shape)):
            return self._independent(mask, shape, lead)
        term = Term("random({0}) > {1}", (Load(chain[-1]), self._independent(mask.args[1], shape, lead)))
        self.steps[mask] = Step(replace(lead, term=term), (), _RANDOM_INSTRUCTIONS, bypassed=tuple(chain[:-1]))
        return term

    def _independent(self, operand: Any, shape: Shape, lead: Value) -> Term:
        number = constant_of(operand)
        if number is not None:
            return _narrowed(Number(number), tensor_of(operand).dtype) if isinstance(operand, Node) else Number(number)
        key = (operand, str(shape), str(lead.shape), lead.order)
        if key not in self._shared:
            self._shared[key] = self._computed(operand, shape, lead) or self._load(operand, shape, lead)
        return self._shared[key]

    def _computed(self, node: Node, shape: Shape, lead: Value) -> Term | None:
        if node not in self._inlined:
            return None
        try:
            if lookup := lookup_of(node):
                return self._rows_of(lookup, shape, lead)
            formula = formula_of(node)
            operands = tuple(self._independent(operand, shape, lead) for operand in formula.operands)
        except _Misfit:
            return None
        return _applied(node, formula, operands)

    def _rows_of(self, lookup: Lookup, shape: Shape, lead: Value) -> Term:
        last = len(lead.shape) - 1
        needed = lead.shape_for(shape, (*shape_of(lookup.ids), 1))
        if needed is None or lead.order[-1:] != (last,) or lead.axes_for(shape, {len(shape) - 1}) != {last}:
            raise _Misfit
        ids = Load(lookup.ids, permuted(needed, lead.order)[:-1], inverse(lead.order)[:-1])
        return Term(lookup.template, (Load(lookup.table, shape_of(lookup.table)), ids))

    def _load(self, node: Node, shape: Shape, lead: Value) -> Term:
        while name_of(node) == "expand":
            node = node.args[0]
        needed = lead.shape_for(shape, shape_of(node))
        if needed is None or not _can_view(node, permuted(needed, lead.order)):
            raise _Misfit
        return Load(node, permuted(needed, lead.order), inverse(lead.order))


def _narrowed(term: Term, dtype: torch.dtype) -> Term:
    return cast(term, TYPE_NAMES[dtype]) if dtype in NARROW_FLOATS else term


def _result(node: Node, template: str, operands: tuple[Term, ...]) -> Term:
    """Like Inductor, it keeps 16-bit floats in f32 until they are stored, unless they decide something or are cast."""
    term = Term(template, operands)
    rounds = is_rounded(node) or origin_of(node) == "_to_copy" or torch._inductor.config.emulate_precision_casts
    return _narrowed(term, tensor_of(node).dtype) if rounds else term


def _converted(term: Term, operand: Any, node: Node, dtype: Any) -> Term:
    """An operand of the node, in the type in which eager mode computes it."""
    if not isinstance(operand, Node):
        return term if dtype.is_floating_point else Number(operand, is_integer=True)
    given = tensor_of(operand).dtype
    term = cast(term, "f32") if dtype.is_floating_point and not given.is_floating_point else term
    return _narrowed(term, dtype) if given != dtype and (is_comparison(node) or is_rounded(node)) else term


def _applied(node: Node, formula: Formula, terms: tuple[Term, ...]) -> Term:
    conditions = int(name_of(node) == "where")
    pairs = list(zip(terms, formula.operands, strict=True))[conditions:]
    operands = (_converted(term, operand, node, formula.operand_type) for term, operand in pairs)
    return _result(node, formula.template, (*terms[:conditions], *operands))


def _scaled(term: Term, factor: float) -> Term:
    return term if factor == 1 else Term(MULTIPLY, (term, Number(factor)))


def _with_axes(value: Value, shape: Shape, axes: set[int]) -> tuple[Value, set[int]]:
    """The value, in a form whose term has these axes of the node, and their numbers there."""
    found = value.axes_for(shape, axes)
    return (value.settled(shape), axes.intersection(long_axes(shape))) if found is None else (value, found)


def _span_of(value: Value, axes: set[int], row: Extent) -> str:
    """Step.reduces, for the reductions that the product's kernel can do."""
    if value.is_late or not axes:
        raise Refusal("there is little left to reduce")
    extent = value.shape[min(axes)]
    is_row = axes == {value.columns} and same(extent, row)
    lengths = range(8, _WIDEST_ROW_IN_A_TILE + 1, 8) if is_row else _GROUPS_IN_A_TILE
    if axes == {value.columns} and isinstance(extent, int) and extent in lengths:
        return ""
    if is_row:
        return "columns"
    if value.has_accums_axes and axes | {value.columns} >= set(long_axes(value.shape)):
        return "rows"
    raise Refusal("it reduces over only some of the rows or columns")


def _columns(value: Value, taken: range) -> Value:
    axis = value.columns or 0
    bounds = f"{taken[0]}:{taken[-1] + 1}" + f":{taken.step}" * (taken.step > 1)
    term = Term(f"{{0}}[{':, ' * axis}{bounds}]", (value.term,))
    shape = (*value.shape[:axis], len(taken), *value.shape[axis + 1 :])
    return replace(value, term=term, shape=shape, has_accums_axes=False, whole=None)


def _spread(value: Value, before: Shape, after: Shape) -> Value:
    """A reduction's result, repeated along the columns that it came from, as in a norm's gradient."""
    whole = value.whole
    needed = whole.shape_for(after, before) if whole and same(math.prod(whole.shape), math.prod(after)) else None
    if whole is None or needed is None or not value.lines_up_with(whole, needed):
        raise Refusal("it is larger than its operand")
    if value.is_late and not value.is_exchanged:
        raise Refusal("it needs a reduction over several tiles")
    sizes = "".join(f"size({axis}, {{1}}), " for axis in range(len(whole.shape)))
    return replace(whole, term=Term(f"broadcast_to({{0}}, ({sizes}))", (value.term, whole.term)))
