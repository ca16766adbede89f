"""What Operation.prepare returns."""

import json
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ._arrays import Library
from ._call import is_number, refuse_unknown
from ._checking import Fixed
from ._error import Error
from ._libraries import library_of, needs_xla
from ._repacked import Repacking, repack

_owners: "weakref.WeakValueDictionary[int, Prepared]" = weakref.WeakValueDictionary()  # by their copies' addresses


class _Held(NamedTuple):
    """The arrays, and the operation that knows their layouts. They are replaced together, for other threads' sake."""

    operation: Any
    fixed: dict[str, Any]
    repackings: tuple[Repacking, ...] = ()


def _is_compiling(a: object) -> bool:
    if not hasattr(a, "__torch_dispatch__"):
        return False
    import torch

    return bool(torch.compiler.is_dynamo_compiling())


def _is_traced(arguments: dict[str, Any], stored: tuple[str, ...]) -> bool:
    if needs_xla(arguments, stored):
        return True
    if "torch" not in sys.modules:
        return False
    from ._pytorch.tensors import is_intercepted

    return is_intercepted(arguments.values())


class Prepared:
    """From `Operation.prepare`. A call, `reference`, `check` and `explain` take the arguments that are not prepared."""

    def __init__(self, operation: Any, given: dict[str, Any]) -> None:
        for name in operation._program.stored:
            if name in given:
                raise Error(f"'{name}' is written by each call, so it cannot be prepared: pass it to the calls")
        refuse_unknown("input", given, operation._program.inputs)
        self._operation, fixed = operation, dict(given)
        self._open_operands = [name for name in ("A", "B") if name not in given]
        for name, value in given.items():
            if is_number(value):
                continue
            library = library_of(value)
            if library is None:
                raise Error(f"'{name}' must be an array with DLPack, not {type(value).__name__}")
            fixed[name] = library.copy(value)
            self._own(name, fixed[name])
        self._held = _Held(operation, fixed)
        self._may_repack = operation._program.writes_product
        self._is_in_graph = False  # a flag of its own, since torch.compile would recompile if the other changed
        self._lock = threading.Lock()

    def _own(self, name: str, array: Any) -> None:
        addresses = self._operation._fixed
        _owners.pop(addresses.get(name), None)
        addresses[name] = (library_of(array) or Library()).outline(name, array).address
        _owners[addresses[name]] = self

    def _arguments(self, operands: tuple[Any, ...], named: dict[str, Any], fixed: dict[str, Any]) -> dict[str, Any]:
        if len(operands) > len(self._open_operands):
            raise Error(f"only {' and '.join(self._open_operands) or 'nothing'} may go by position here")
        for name in fixed:
            if name in named:
                raise Error(f"'{name}' was prepared, so leave it out")
        return dict(**dict(zip(self._open_operands, operands, strict=False)), **named, **fixed)

    def _repack(self, /, *operands: Any, **named: Any) -> None:
        """Exchanges copies for the layouts that this call's kernels read. Only the first call may: a captured graph
        holds no more of them than their addresses."""
        with self._lock:
            operation, fixed, _ = self._held
            arguments = self._arguments(operands, named, fixed)
            if not self._may_repack or _is_traced(arguments, operation._stored):
                return
            asked = operation._with(arguments.pop("options", None))
            a, b = arguments.pop("A", None), arguments.pop("B", None)
            plan = None if self._is_in_graph else asked._plan_for_kernels(a, b, arguments)
            found = [each for name in operation._fixed if plan and (each := repack(plan, name, fixed[name]))]
            if found:
                repackings = tuple(repacking for repacking, _ in found)
                arrays = {repacking.name: array for repacking, array in found}
                for name, array in arrays.items():
                    self._own(name, array)
                layouts = " ".join(repacking.layout for repacking in repackings)
                self._held = _Held(operation._with({"repacked": layouts}), fixed | arrays, repackings)
            self._may_repack = False

    def _originals(self) -> dict[str, Any]:
        """What was prepared, in its own layout."""
        _, fixed, repackings = self._held
        return fixed | {each.name: each.restored(fixed[each.name]) for each in repackings}

    def _through(self, method: str, operands: tuple[Any, ...], named: dict[str, Any]) -> Any:
        operation, fixed, _ = self._held
        return getattr(operation, method)(**self._arguments(operands, named, fixed))

    def __call__(self, /, *operands: Any, **named: Any) -> Any:
        if self._may_repack and not any(map(_is_compiling, self._held.fixed.values())):
            self._repack(*operands, **named)
        operation, fixed, _ = self._held
        return operation(**self._arguments(operands, named, fixed))

    def reference(self, /, *operands: Any, **named: Any) -> Any:
        return self._through("reference", operands, named)

    def check(self, /, *operands: Any, **named: Any) -> Any:
        return self._through("check", operands, named)

    def check_kernel(self, fn: Callable[..., Any], /, *operands: Any, **named: Any) -> Any:
        """`fn` too takes only the arguments that were not prepared, and those that were keep their values."""
        originals = self._originals()
        by_position = self._open_operands[: len(operands)]

        def without_prepared(**arguments: Any) -> Any:
            leading = [arguments.pop(name) for name in by_position]
            return fn(*leading, **{name: value for name, value in arguments.items() if name not in originals})

        fixed = {name: Fixed(value) for name, value in originals.items()}
        return self._operation.check_kernel(without_prepared, **self._arguments(operands, named, fixed))

    def explain(self, /, *operands: Any, **named: Any) -> Any:
        return self._through("explain", operands, named)

    def __repr__(self) -> str:
        return f"{self._operation!r}.prepare({', '.join(f'{name}=...' for name in self._held.fixed)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Prepared, (self._operation, self._originals())


def prepared_operation(description: str, addresses: Iterable[int]) -> Any:
    """The operation that a traced call came from, if that was prepared: a graph holds only its text and tensors."""
    for address in addresses if _owners else ():
        if (owner := _owners.get(address)) is not None:
            owner._is_in_graph = True
            operation = owner._held.operation
            if description == operation._description:
                return operation
            text, options = json.loads(description)
            if text == operation._program.text:
                return operation._with(dict.fromkeys(operation._options) | options)
    return None
