"""The pass that Inductor runs on each forward and backward graph."""

import contextlib
import hashlib
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx import Graph, Node

from .. import _core
from .._error import Error
from ._consistency import Partition
from ._cost import Estimate, Model, has_known_rates, padding_for
from ._elementwise import round_compared_numbers
from ._graph import (
    Refusal,
    has_effects,
    is_backward,
    is_generated,
    is_product,
    is_view,
    name_of,
    operator_of,
    readers_of,
    shape_of,
    tensor_of,
)
from ._kernel import allows_tf32, compile_ahead
from ._padding import pad_the_rest
from ._products import drop_if_unread, read_product
from ._region import Epilogue, Region
from ._report import Decision, Report
from ._rewrite import Call, Rewriter
from ._timing import timed

_SILENT = {"convert_element_type", "clone"}


def _title(node: Node) -> str:
    call = operator_of(node)
    name = name_of(call) if call is node else f"{name_of(call)}[{('input', 'weight')[node.args[1]]}]"
    first = 1 if name in ("addmm", "baddbmm") else 0
    operands = call.args[first : first + 2] if call is node else (call.args[0], call.args[2 - node.args[1]])
    shapes = ("x".join(map(str, shape_of(operand))) for operand in operands)
    return f"{name} {str(tensor_of(node).dtype).removeprefix('torch.')} {' by '.join(shapes)}"


def _module(node: Node) -> str:
    meta = operator_of(node).meta
    stack = meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack") or {"": ("",)}
    path = re.sub(r"\._modules\['(.*?)'\]", r".\1", list(stack.values())[-1][0])
    return re.sub(r"^[LG]\['(.*?)'\]", r"\1", path).removeprefix("self.").removeprefix("fn.")


def _label(node: Node) -> str:
    return name_of(node) or name_of(operator_of(node)) or getattr(node.target, "__name__", str(node.target))


def _fused(region: Region, epilogue: Epilogue) -> tuple[str, ...]:
    nodes = [node for node, step in epilogue.steps.items() if not step.is_view and node is not region.product.node]
    nodes += [region.product.a] * region.product.is_gathered
    return tuple(label for label in map(_label, sorted([*nodes, *epilogue.inlined])) if label not in _SILENT)


def _could_be_in_an_epilogue(node: Node) -> bool:
    if is_view(node):
        return any(map(is_generated, readers_of(node)))
    return not is_product(node) and name_of(node) != "convolution_backward"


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


def _reason(failure: Exception) -> str:
    return str(failure) if isinstance(failure, Refusal | Error) else f"evtc's pass failed: {failure!r}"


def _require_a_win(estimate: Estimate, how: str, has_epilogue: bool) -> str:
    reason = f"{how} at {estimate.fused:.0f} µs with evtc and {estimate.unfused:.0f} µs without"
    if not estimate.wins:
        raise Refusal(reason if has_epilogue else f"it has no epilogue worth fusing: {reason}")
    return reason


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
        decisions = [Decision(title, _module(node), _title(node), False, "") for node in products]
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
        barriers, decisions = [node for node in graph.nodes if has_effects(node)], []
        for node, decision in undecided.items():
            if not node.users:  # only a product that was dropped had read it
                continue
            barriers = [barrier for barrier in barriers if barrier > node]
            try:
                decisions.append(self._take(node, barriers[0], rewriter, decision))
            except Exception as failure:
                decisions.append(replace(decision, reason=_reason(failure)))
        on_a_gpu = [call for call in rewriter.calls if call.node.meta["val"][0].is_cuda]
        compile_ahead([(call.kernel.text(), call.plan) for call in on_a_gpu])
        with contextlib.suppress(Exception):  # the graph is right after each of its steps, which only save launches
            rewriter.finish()
        return decisions

    def _title_of(self, graph: Graph) -> str:
        earlier = {decision.graph for decision in self._report.decisions} if self._report else ()
        return f"{len(earlier)}, {'backward' if is_backward(graph) else 'forward'}"

    def _must_time(self, device: torch.device) -> bool:
        if self._arch and self._arch.strip("sm_a") != "90" and device.type == "cpu":
            raise Refusal(f"on {self._arch} the choice is made by timing, which needs the GPU")
        if not self._arch and device.type == "cpu":
            raise Refusal("it is on the CPU, where evtc only interprets")
        return device.type == "cuda" and torch.cuda.is_available() and not has_known_rates(device)

    def _take(self, node: Node, barrier: Node, rewriter: Rewriter, decision: Decision) -> Decision:
        if drop_if_unread(node):
            raise Refusal("alpha is 0, so nothing is left of the product")
        product = read_product(node)
        must_time = not self._force and self._must_time(tensor_of(node).device)
        if must_time and product.offsets:
            raise Refusal("on this GPU the choice is made by timing, which would need the offsets' values")
        region = Region(product, barrier)
        model = None if self._force else Model(region, rewriter.layouts)
        epilogue = model.best() if model else region.largest()
        ending = "fusing it is not expected to save time" if model else "the kernel has no room for it"
        fused, left = _fused(region, epilogue), _left(region, epilogue, ending)
        reason = _require_a_win(model.estimate(epilogue), "estimated", bool(fused)) if model else "forced"

        def approve(call: Call) -> None:
            nonlocal reason
            if model is None:
                return
            if must_time:
                times = timed(product, call, model.rest(epilogue) + padding_for(call), model.without_evtc)
            else:
                times = model.estimate(epilogue, call)
            reason = _require_a_win(times, "timed" if must_time else "estimated", bool(fused))
            if not model.with_the_host(times, epilogue, call).wins:
                raise Refusal("its kernels are short, and the host would take longer to issue them")

        call = rewriter.replace(product, epilogue, approve)
        program = call.kernel.program
        return replace(decision, taken=True, reason=reason, fused=fused, left=left, program=program, _plan=call.plan)
