"""What Operation.prepare returns."""

import json
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from ._call import is_number, refuse_unknown
from ._error import Error
from ._libraries import library_of

_owners: "weakref.WeakValueDictionary[int, Prepared]" = weakref.WeakValueDictionary()  # by their copies' addresses


class Prepared:
    """An operation with copies of some arguments. Calls and methods take the others, the operands first."""

    def __init__(self, operation: Any, given: dict[str, Any]) -> None:
        for name in operation._program.stored:
            if name in given:
                raise Error(f"'{name}' is written by each call, so it cannot be prepared: pass it to the calls")
        refuse_unknown("input", given, operation._program.inputs)
        self._operation, self._fixed = operation, dict(given)
        self._open_operands = [name for name in ("A", "B") if name not in given]
        for name, value in given.items():
            if is_number(value):
                continue
            library = library_of(value)
            if library is None:
                raise Error(f"'{name}' must be an array with DLPack, not {type(value).__name__}")
            copy = self._fixed[name] = library.copy(value)
            operation._fixed[name] = (library_of(copy) or library).outline(name, copy).address
            _owners[operation._fixed[name]] = self

    def _through(self, method: Callable[..., Any], operands: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if len(operands) > len(self._open_operands):
            raise Error(f"only {' and '.join(self._open_operands) or 'nothing'} may go by position here")
        for name in self._fixed:
            if name in named:
                raise Error(f"'{name}' was prepared, so leave it out")
        return method(**dict(zip(self._open_operands, operands, strict=False)), **named, **self._fixed)

    def __call__(self, /, *operands: Any, **named: Any) -> Any:
        return self._through(self._operation, operands, named)

    def reference(self, /, *operands: Any, **named: Any) -> Any:
        return self._through(self._operation.reference, operands, named)

    def check(self, /, *operands: Any, **named: Any) -> Any:
        return self._through(self._operation.check, operands, named)

    def explain(self, /, *operands: Any, **named: Any) -> Any:
        return self._through(self._operation.explain, operands, named)

    def __repr__(self) -> str:
        return f"{self._operation!r}.prepare({', '.join(f'{name}=...' for name in self._fixed)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Prepared, (self._operation, self._fixed)


def prepared_operation(description: str, addresses: Iterable[int]) -> Any:
    """The operation that a traced call came from, if that was prepared: a graph holds only its text and tensors."""
    for address in addresses if _owners else ():
        if (owner := _owners.get(address)) is not None:
            operation = owner._operation
            if description == operation._description:
                return operation
            text, options = json.loads(description)
            if text == operation._program.text:
                return operation._with(dict.fromkeys(operation._options) | options)
    return None
