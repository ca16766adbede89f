"""torch.compile(model, backend="evtc"): evtc computes products with their epilogues, and Inductor all else."""

import difflib
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch._inductor.config
from torch._dynamo import lookup_backend

from .._error import Error
from .._options import merged
from . import _padding
from ._consistency import Partition
from ._fuse import Choices, Fuse
from ._losses import take_losses
from ._report import Decision, Report
from ._routing import gather_gradients

__all__ = ["Decision", "Report", "compile_graph"]

_OWN_OPTIONS = ("force", "report", "arch", "mode")
_HOOK, _PARTITIONER = "post_grad_custom_pre_pass", "custom_partitioner_fn"


def _inductor_settings(mode: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    modes, known = torch._inductor.list_mode_options(), torch._inductor.list_options()
    if mode is not None and mode not in modes:
        raise Error(f"unknown mode {mode!r}; the modes are {', '.join(modes)}")
    given = {name.replace("-", "_"): value for name, value in options.items() if name not in _OWN_OPTIONS}
    for name in given:
        if name not in known:
            nearest = difflib.get_close_matches(name, [*_OWN_OPTIONS, *known], n=1)
            hint = f"did you mean '{nearest[0]}'?" if nearest else f"evtc's are {', '.join(_OWN_OPTIONS)}"
            raise Error(f"neither evtc nor Inductor has an option {name!r}; {hint}")
    return {**modes[mode or "default"], **given}


def compile_graph(
    graph: torch.fx.GraphModule,
    example_inputs: list[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """The back end, which torch.compile also knows by the name "evtc"."""
    options = options or {}
    force, report = options.get("force", False), options.get("report")
    if not isinstance(force, bool):
        raise Error(f"the option force={force!r} is wrong: expected True or False")
    if not isinstance(report, Report | None):
        raise Error(f"the option report={report!r} is wrong: expected an evtc.backend.Report")
    arch = merged({}, {"arch": options.get("arch")}).get("arch")
    settings = _inductor_settings(options.get("mode", mode), options)
    pads_late = settings.get("shape_padding", torch._inductor.config.shape_padding)
    pads_late = pads_late and (force or _padding.can_wait(graph, example_inputs))
    settings |= {"shape_padding": False} if pads_late else {}
    users_own = settings.get(_PARTITIONER, getattr(torch._inductor.config, _PARTITIONER))
    partition = Partition(users_own, force or bool(arch), gather_gradients)
    earlier = settings.get(_HOOK, getattr(torch._inductor.config, _HOOK)) or []
    earlier = list(earlier) if isinstance(earlier, list | tuple) else [earlier]
    settings |= {_HOOK: Fuse(Choices(force, arch, pads_late), report, earlier, partition), _PARTITIONER: partition}
    take_losses(graph, force, arch, report)
    compiled: Callable[..., Any] = lookup_backend("inductor")(graph, example_inputs, config_patches=settings)
    return compiled


def _reset() -> None:
    from torch._inductor.cudagraph_trees import reset_cudagraph_trees

    reset_cudagraph_trees()


compile_graph.reset = _reset  # type: ignore[attr-defined]  # torch.compiler.reset() calls it
