"""Spares Inductor a cost that doubles with each layer of a model that runs on evtc's operators."""

import torch
from torch._inductor.exc import MissingOperatorWithDecomp, MissingOperatorWithoutDecomp


def _without_arguments(target: object, *_: object) -> str:
    return f"  target: {target}"


def shorten_fallback_log() -> None:
    """On first meeting any custom operator, PyTorch 2.11 spells out its arguments for a log, even one that is off.

    That follows every path back through other custom operators, and a residual stream has two for each layer.
    """
    if torch.__version__ < "2.13":
        for issue in (MissingOperatorWithDecomp, MissingOperatorWithoutDecomp):
            issue.operator_str = staticmethod(_without_arguments)
