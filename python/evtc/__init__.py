"""Fused GEMM and convolution epilogues, compiled at run time.

f = evtc.gemm("D = relu(accum + alpha) + C")
D = f(A, B, alpha=1.5, C=C)
"""

import importlib
from typing import Any, TypeAlias

from . import _core, _names
from . import testing as testing
from ._checking import CheckResult
from ._error import Error
from ._operation import Operation, conv, gemm
from ._prepared import Prepared
from ._tuning import TuneResult

__all__ = ["CheckResult", "Error", "Operation", "Prepared", "TuneResult", "Value", "conv", "gemm"]
__version__ = _core.version()

Value: TypeAlias = Any
"""For type checkers: a value inside a decorated function."""


def __getattr__(name: str) -> Any:
    """The language's operations, types and constants, for decorated functions to spell as evtc.NAME."""
    if name == "nn":  # which imports PyTorch
        return importlib.import_module(".nn", __name__)
    if name not in _names.SYMBOLS:
        raise AttributeError(f"module 'evtc' has no attribute {name!r}")
    return _names.SYMBOLS[name]


def __dir__() -> list[str]:
    return [*__all__, *_names.SYMBOLS]
