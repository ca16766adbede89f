"""The pass that Inductor runs on each forward and backward graph."""

import contextlib
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx import Graph, Node

from .. import _core
from .._error import Error
from ._consistency import Partition
from ._cost import Estimate, Model, Work, has_known_rates, padding_for
from ._elementwise import round_compared_numbers
from ._graph import (
    SCALED_PRODUCTS,
    Refusal,
    bytes_of,
    has_effects,
    is_backward,
    is_generated,
    is_product,
    is_view,
    module_of,
    name_of,
    operator_of,
    readers_of,
    shape_of,
    tensor_of,
)
from ._in_place import written_in_place
from ._joining import joined_with
from ._kernel import allows_tf32, compile_ahead
from ._layout import Layouts
from ._padding import pad_the_rest
from ._products import Product, drop_if_unread, read_product
from ._region import Epilogue, Region
from ._report import Decision, Report
from ._rewrite import Call, Rewriter
from ._routing import drop_hidden_mask
from ._row_factors import move, row_factor
from ._timing import timed

_SILENT = {"convert_element_type", "clone"}


def _title(node: Node) -> str:
    call = operator_of(node)
    name = name_of(call) if call is node else f"{name_of(call)}[{('input', 'weight')[node.args[1]]}]"
    first = 1 if name in ("addmm", "baddbmm") else 0
    operands = call.args[first : first + 2] if call is node else (call.args[0], call.args[2 - node.args[1]])
    shapes = ("x".join(map(str, shape_of(operand))) for operand in operands)
    return f"{name} {str(tensor_of(node).dtype).removeprefix('torch.')} {' by '.join(shapes)}"


def _label(node: Node) -> str:
    if getattr(node.target, "namespace", "") == "evtc":
        return "evtc"
    return name_of(node) or name_of(operator_of(node)) or getattr(node.target, "__name__", str(node.target))


def _fused(region: Region, epilogue: Epilogue) -> tuple[str, ...]:
    nodes = [node for node, step in epilogue.steps.items() if not step.is_view and (step.operands or step.bypassed)]
    nodes += [region.product.a] * region.product.is_gathered
    return tuple(label for label in map(_label, sorted([*nodes, *epilogue.inlined])) if label not in _SILENT)


def _could_be_in_an_epilogue(node: Node) -> bool:
    if is_view(node):
        return any(map(is_generated, readers_of(node)))
    return not is_product(node) and _label(node) not in ("convolution_backward", "evtc")


def _left(region: Region, epilogue: Epilogue, reason: str) -> tuple[tuple[str, str], ...]:
    """`reason` is for the steps that could have been fused. It looks past those that are only views or casts."""
    found: dict[str, str] = {}
    pending = [user for node in epilogue.steps for user in node.users if user not in epilogue.steps]
    for node in pending:
        if node in region.steps and (region.steps[node].is_view or name_of(node) in _SILENT):
            pending += [user for user in node.users if user not in pending]
        elif node in region.steps:
            found.setdefault(_label(node), reason)
        elif node in region.stops and _could_be_in_an_epilogue(node):
            found.setdefault(_label(node), region.stops[node])
    return tuple(found.items())


def _blockers(region: Region) -> tuple[tuple[str, str], ...]:
    """For a product that is left: all that kept its epilogue from being longer."""
    found = {}
    for node, reason in region.stops.items():
        found[_label(node)] = "it is another product" if is_product(node) or _label(node) == "evtc" else reason
    return tuple(found.items()) or (("output", "only the graph's caller reads it"),)


def _reason(failure: Exception) -> str:
    return str(failure) if isinstance(failure, Refusal | Error) else f"evtc's pass failed: {failure!r}"


def _with_call(decision: Decision, call: Call) -> Decision:
    written = call.in_place if decision.joined[:1] in ("", "1") else ()
    left = tuple(each for each in decision.left if each[0] not in written)
    return replace(decision, fused=decision.fused + written, left=left, program=call.kernel.program, _plan=call.plan)


def _shared(first: Decision, product: Product, members: dict[Node, Decision]) -> dict[Node, Decision]:
    """The decisions of the products that one call computes."""
    decisions = {}
    for place, (node, decision) in enumerate(members.items()):
        other = replace(
            decision, taken=True, reason="it is in an earlier product's call", program=first.program, _plan=first._plan
        )
        decisions[node] = replace(
            other if place else first, joined=f"{place + 1} of {len(members)} along {product.joined_along}"
        )
    return decisions


@dataclass
class _Judge:
    """Raises Refusal unless an epilogue is expected to save time. Without a model, it allows any."""

    product: Product
    model: Model | None
    epilogue: Epilogue
    fallback: Epilogue
    must_time: bool
    has_epilogue: bool
    reason: str = "forced"

    def foresee(self) -> None:
        if self.model:
            self._require_a_win(self.model.estimate(self.epilogue), "estimated")

    def approve(self, call: Call) -> None:
        model, epilogue = self.model, self.epilogue
        if model is None:
            return
        times = model.estimate(epilogue, call)
        if epilogue is not self.fallback and times.fused > model.estimate(self.fallback).fused:
            raise Refusal("a shorter epilogue is expected to be faster")
        if self.must_time:
            times = timed(self.product, call, model.rest(epilogue) + padding_for(call), model.without_evtc)
        self._require_a_win(times, "timed" if self.must_time else "estimated")
        if not model.with_the_host(times, epilogue, call).wins:
            raise Refusal("its kernels are short, and the host would take longer to issue them")

    def _require_a_win(self, estimate: Estimate, how: str) -> None:
        self.reason = f"{how} at {estimate.fused:.0f} µs with evtc and {estimate.unfused:.0f} µs without"
        if not estimate.wins:
            raise Refusal(self.reason if self.has_epilogue else f"it has no epilogue worth fusing: {self.reason}")


def _expected(nodes: list[Node], undecided: dict[Node, Decision], barrier: Node, layouts: Layouts) -> list[Estimate]:
    """For each call that would compute these products."""
    estimates, covered = [], set()
    for node in nodes:
        if node not in covered:
            product = joined_with(node, undecided, barrier) or read_product(node)
            model = Model(Region(product, barrier), layouts)
            estimates.append(model.estimate(model.candidates()[0]))
            covered.update(product.members)
    return estimates


class Choices(NamedTuple):
    force: bool
    arch: str | None
    pads_late: bool


class Fuse(CustomGraphPass):  # type: ignore[misc]
    def __init__(
        self, choices: Choices, report: Report | None, earlier: list[Callable[[Graph], None]], partition: Partition
    ) -> None:
        """`earlier` are the user's own passes, whose place this one takes."""
        self._force, self._arch, self._pads_late = choices
        self._report, self._earlier, self._partition = report, earlier, partition

    def __deepcopy__(self, memo: object) -> "Fuse":
        """Inductor copies its settings, and the report must stay the user's."""
        return self

    def uuid(self) -> Any:
        """The key of Inductor's caches. They are bypassed for a report, which a cached graph would leave empty."""
        keys = [each.uuid() if isinstance(each, CustomGraphPass) else None for each in self._earlier]
        if self._report is not None or None in keys:
            return None
        sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
        settings = self._force, self._arch, self._pads_late, allows_tf32(False), allows_tf32(True)
        return _core.version(), hashlib.sha256(sources + repr(self._partition.marks).encode()).digest(), settings, keys

    def __call__(self, graph: Graph) -> None:
        for each in self._earlier:
            each(graph)
        title, products = self._title_of(graph), [node for node in graph.nodes if is_product(node) and node.users]
        decisions = [Decision(title, module_of(node), _title(node), False, "") for node in products]
        try:
            self._partition.require_marks(graph)
            round_compared_numbers(graph)
            rewriter = Rewriter(graph, self._arch)
        except Exception as failure:
            decisions = [replace(decision, reason=_reason(failure)) for decision in decisions]
        else:
            decisions = self._decide(dict(zip(products, decisions, strict=True)), rewriter, graph)
        if self._pads_late:
            pad_the_rest(graph)
        if self._report is not None:
            self._report.decisions += decisions

    def _decide(self, undecided: dict[Node, Decision], rewriter: Rewriter, graph: Graph) -> list[Decision]:
        barriers, order = [node for node in graph.nodes if has_effects(node)], list(undecided)
        decided: dict[Node, Decision] = {}
        for node in order:
            if node in undecided and node.users:  # or else only a product that was dropped had read it
                barriers = [barrier for barrier in barriers if barrier > node]
                try:
                    decided |= self._take_with_others(node, undecided, barriers[0], rewriter)
                except Exception as failure:
                    decided[node] = replace(undecided[node], reason=_reason(failure))
            for done in undecided.keys() & {node, *decided}:
                del undecided[done]
        on_a_gpu = []
        for call in rewriter.calls:
            is_cuda, plan = call.node.meta["val"][0].is_cuda, call.plan
            with contextlib.suppress(Exception):  # Inductor then does the writes
                call = written_in_place(call, self._arch)
            decided |= {node: _with_call(each, call) for node, each in decided.items() if each._plan is plan}
            on_a_gpu += [(call.kernel.text(), call.plan)] * is_cuda
        compile_ahead(on_a_gpu)
        with contextlib.suppress(Exception):  # the graph is right after each of its steps, which only save launches
            rewriter.finish()
        return [decided[node] for node in order if node in decided]

    def _title_of(self, graph: Graph) -> str:
        return self._report.next_graph("backward" if is_backward(graph) else "forward") if self._report else ""

    def _must_time(self, device: torch.device) -> bool:
        if self._arch and self._arch.strip("sm_a") != "90" and device.type == "cpu":
            raise Refusal(f"on {self._arch} the choice is made by timing, which needs the GPU")
        if not self._arch and device.type == "cpu":
            raise Refusal("it is on the CPU, where evtc only interprets")
        return device.type == "cuda" and torch.cuda.is_available() and not has_known_rates(device)

    def _take_with_others(
        self, node: Node, undecided: dict[Node, Decision], barrier: Node, rewriter: Rewriter
    ) -> dict[Node, Decision]:
        if drop_if_unread(node):
            raise Refusal("alpha is 0, so nothing is left of the product")
        drop_hidden_mask(node)
        product = read_product(node)
        must_time = not self._force and self._must_time(tensor_of(node).device)
        if must_time and product.offsets:
            raise Refusal("on this GPU the choice is made by timing, which would need the offsets' values")
        if must_time and name_of(node) in SCALED_PRODUCTS:
            raise Refusal("on this GPU the choice is made by timing, which does not cover fp8")
        joined = None if must_time else joined_with(node, undecided, barrier)
        if not must_time:
            with contextlib.suppress(Refusal):  # taking it then gives the reason, and may succeed without the others
                self._move_row_factors(joined or product, undecided, barrier, rewriter.layouts)
        if joined is None:
            return {node: self._take(Region(product, barrier), must_time, rewriter, undecided[node])}
        try:
            first = self._take(Region(joined, barrier), must_time, rewriter, undecided[node])
        except (Refusal, Error) as failure:
            first = replace(undecided[node], reason=_reason(failure))
        if first.taken:
            return _shared(first, joined, {each: undecided[each] for each in undecided if each in joined.members})
        alone = self._take(Region(product, barrier), must_time, rewriter, undecided[node])
        return {node: replace(alone, left=(*alone.left, (f"joined along {joined.joined_along}", first.reason)))}

    def _move_row_factors(
        self, product: Product, undecided: dict[Node, Decision], barrier: Node, layouts: Layouts
    ) -> None:
        """Of the norms after a product, where it and the products after them are then expected to take less time."""
        steps = Region(product, barrier).steps
        for found in filter(None, (row_factor(node) for node, step in steps.items() if step.value.is_late)):
            if not all(node in undecided and node < barrier for node in found.products):
                continue
            if self._force:
                move(found)
                continue
            nodes = [product.members[0], *found.products]
            before = sum(min(each.fused, each.unfused) for each in _expected(nodes, undecided, barrier, layouts))
            if found.scaled not in steps:  # its rows are too wide for an epilogue, so no estimate has the norm's store
                before += Work(bytes_of(found.products[0].args[0]), 1).microseconds
            move_back = move(found)
            after = _expected(nodes, undecided, barrier, layouts)
            if not (all(each.wins for each in after) and Estimate(sum(each.fused for each in after), before).wins):
                move_back()

    def _take(self, region: Region, must_time: bool, rewriter: Rewriter, decision: Decision) -> Decision:
        model = None if self._force else Model(region, rewriter.layouts)
        epilogues = model.candidates() if model else [region.largest()]
        ending = "fusing it is not expected to save time" if model else "the kernel has no room for it"
        for epilogue in epilogues:
            fused, left = _fused(region, epilogue), _left(region, epilogue, ending)
            judge = _Judge(region.product, model, epilogue, epilogues[-1], must_time, bool(fused))
            try:
                judge.foresee()
                call = rewriter.replace(region.product, epilogue, judge.approve)
            except (Refusal, Error) as failure:
                decision = replace(decision, reason=_reason(failure), left=_blockers(region))
            else:
                return _with_call(replace(decision, taken=True, reason=judge.reason, fused=fused, left=left), call)
        return decision
