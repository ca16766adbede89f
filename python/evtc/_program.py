"""A parsed program."""

import weakref
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from . import _core
from ._error import Error
from ._function import SourceMap

_REASSIGNED_SUFFIX = ".out"

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Program:
    def __init__(self, text: str, source_map: SourceMap | None = None) -> None:
        self.text = text
        self.source_map = source_map
        self.handle = self.locating(_core.parse, text.encode(errors="surrogatepass"))
        names, output_count = _core.names(self.handle)
        self.declared_types = dict(names)
        self.inputs = tuple(name for name, _ in names[:-output_count])  # A and B first
        self.outputs = {name.removesuffix(_REASSIGNED_SUFFIX): name for name, _ in names[-output_count:]}
        self.writes_product = _core.writes_product(self.handle)
        roles = {name: _core.roles(self.handle, name) for name, _ in names}
        self.stored = tuple(name for name, (is_stored, _) in roles.items() if is_stored)  # outputs written in part
        self.multiplied = tuple(name for name, (_, is_multiplied) in roles.items() if is_multiplied)  # as they are
        self.arguments = self.inputs + self.stored  # what every call must bring
        for name in ("out", "options"):
            if name in self.arguments:
                role = "an input" if name in self.inputs else "an output that is written in part"
                raise Error(f"{role} cannot be called '{name}', since every call has a keyword of that name")
        _living[text] = self

    def located(self, error: Error) -> Error:
        """Moves an error in the program's text to where the user wrote it."""
        return self.source_map.relocated(error) if error.line and self.source_map else error

    def locating(
        self, function: Callable[Parameters, Result], *arguments: Parameters.args, **keywords: Parameters.kwargs
    ) -> Result:
        try:
            return function(*arguments, **keywords)
        except Error as error:
            raise self.located(error) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.text, self.source_map)


_living: weakref.WeakValueDictionary[str, Program] = weakref.WeakValueDictionary()


def program_of(text: str) -> Program:
    """Prefers one that exists, which may know the function that the text came from."""
    return _living.get(text) or Program(text)
