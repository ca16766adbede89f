"""Tensors whose sizes may be symbolic."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_true

from .._call import SMALL_INTEGERS
from .._error import Error
from .._example import Example, Operators, SymbolicShape
from .tensors import dtype_name, require_strided

_GUESS_FOR_UNKNOWN_SIZE = 1680  # divisible by much, since the rules then demand the same of the true size


class TorchExample(Example):
    operators: ClassVar[Operators] = Example.operators | {"min": torch.sym_min, "max": torch.sym_max}

    def _layout(self, name: str, value: Any) -> tuple[str, SymbolicShape, SymbolicShape] | None:
        if isinstance(value, torch.Tensor):
            require_strided(name, value)
            return dtype_name(value), tuple(value.shape), value.stride()
        if name in self._program.stored:
            raise Error(f"'{name}' must be a PyTorch tensor, not {type(value).__name__}")
        return None

    def _plain_size(self, size: Any) -> int:
        hint = size.node.hint if isinstance(size, torch.SymInt) else size
        return _GUESS_FOR_UNKNOWN_SIZE if hint is None else int(hint)

    def _plain_number(self, number: Any) -> Any:
        """One that gets the same type. For a symbolic integer, that adds a guard."""
        if isinstance(number, torch.SymInt):
            is_small = guard_or_true(number > -SMALL_INTEGERS) and guard_or_true(number < SMALL_INTEGERS)
            return 0 if is_small else SMALL_INTEGERS
        return 0.0 if isinstance(number, torch.SymFloat | torch.SymBool) else number

    def _assume(self, rules: Mapping[str, Any], values: list[Any]) -> None:
        """Has PyTorch guard what the rules assume."""
        for relation, left, right in rules["guards"]:
            torch._check(self.operators[relation](values[left], values[right]))
        for place, given in self._given.items():
            for extent, step in zip(given, rules["shapes"][place], strict=True):
                torch._check(extent == values[step])
