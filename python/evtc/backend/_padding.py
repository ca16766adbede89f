"""Puts Inductor's padding of unaligned products off until evtc has chosen its own: a slice would hide an epilogue."""

from typing import Any

import torch
from torch._inductor.fx_passes import joint_graph
from torch._inductor.pattern_matcher import CallFunction, PatternMatcherPass
from torch.fx import Graph, GraphModule

from ._graph import aten

_PADDED = (aten.mm.default, aten.bmm.default, aten.addmm.default)


def can_wait(graph: GraphModule, example_inputs: list[Any]) -> bool:
    """Not where evtc is unlikely to win, nor where a checkpoint repeats products, which must be padded alike."""
    gpus = {each.device for each in example_inputs if isinstance(each, torch.Tensor) and each.is_cuda}
    is_hopper = not torch.cuda.is_available() or all(torch.cuda.get_device_capability(gpu) == (9, 0) for gpu in gpus)
    return is_hopper and not any("checkpoint" in str(node.target) for node in graph.graph.nodes)


def _is_a_lone_operator(pattern: Any) -> bool:
    return isinstance(pattern, CallFunction) and not any(isinstance(each, CallFunction) for each in pattern.args)


def pad_the_rest(graph: Graph) -> None:
    padding = PatternMatcherPass()
    for key in (("call_function", target) for target in _PADDED):
        entries = joint_graph.patterns.patterns.get(key, ())
        padding.patterns[key] = [entry for entry in entries if _is_a_lone_operator(entry.pattern)]
    with torch._inductor.config.patch(shape_padding=True):
        padding.apply(graph)
