"""For tests of other kernels against a program."""

from collections.abc import Callable
from typing import Any

from ._checking import Fixed
from ._operation import Operation
from ._prepared import Prepared

__all__ = ["assert_matches", "fixed"]


def assert_matches(f: Operation | Prepared, fn: Callable[..., Any], /, *operands: Any, **named: Any) -> None:
    """Raises AssertionError, with the report, unless `f.check_kernel(fn, ...)` passes."""
    __tracebackhide__ = True
    result = f.check_kernel(fn, *operands, **named)
    if not result:
        raise AssertionError(f"{getattr(fn, '__name__', 'the kernel')} does not match the program:\n{result}")


def fixed(array: Any) -> Any:
    """Marks an argument of `check_kernel` that keeps its values in every run, as one must that the kernel needs to be
    sorted or a permutation, or of which it holds a repacked copy."""
    return Fixed(array)
