"""Tensors whose sizes may be symbolic. evtc settles a program for example sizes, and says how that generalises."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_true

from .._arrays import View
from .._call import (
    SMALL_INTEGERS,
    Channels,
    check_names,
    element_type_of,
    has_i64,
    in_elements,
    number_view,
    require_f32_asked,
)
from .._error import Error
from .._options import Options, fields
from .._program import Program
from .tensors import dtype_name, require_strided

SymbolicShape = tuple[Any, ...]

_GUESS_FOR_UNKNOWN_SIZE = 1680  # divisible by much, since the rules then demand the same of the true size
_RULE_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda left, right: 0 if isinstance(right, int) and right == 0 else left // right,
    "%": lambda left, right: 0 if isinstance(right, int) and right == 0 else left % right,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">": operator.gt,
}


def _example(size: Any) -> int:
    hint = size.node.hint if isinstance(size, torch.SymInt) else size
    return _GUESS_FOR_UNKNOWN_SIZE if hint is None else int(hint)


def _example_of_number(number: Any) -> Any:
    """One that gets the same type. For a symbolic integer, that adds a guard."""
    if isinstance(number, torch.SymInt):
        return (
            0 if guard_or_true(number > -SMALL_INTEGERS) and guard_or_true(number < SMALL_INTEGERS) else SMALL_INTEGERS
        )
    return 0.0 if isinstance(number, torch.SymFloat | torch.SymBool) else number


class Example:
    """A call's inputs and then its stored outputs, without their data. Shapes are in the program's order of axes."""

    def __init__(self, program: Program, options: Options, inputs: Mapping[str, Any]) -> None:
        check_names(program, inputs, ())
        self.channels = Channels(options, inputs["A"].dim())
        self.shapes: list[SymbolicShape] = []
        self._meets_i64 = has_i64(program, inputs)
        self.views = tuple(self._view(program, options, name, inputs[name]) for name in program.arguments)
        self._input_count = len(program.inputs)
        signature = (*program.inputs, *program.outputs.values())
        self._given = {signature.index(name): shape for name, shape in zip(program.arguments, self.shapes, strict=True)}
        self.fields = fields(options, self.views[0].shape, self.views[1].shape)

    def _view(self, program: Program, options: Options, name: str, value: Any) -> View:
        if name in program.stored and not isinstance(value, torch.Tensor):
            raise Error(f"'{name}' must be a PyTorch tensor, not {type(value).__name__}")
        if not isinstance(value, torch.Tensor):
            self.shapes.append(())
            return number_view(program, options, name, _example_of_number(value), self._meets_i64)
        require_strided(name, value)
        dtype = dtype_name(value)
        if name in program.inputs:
            self.channels.check_input(name, value.dim())
            if dtype == "float64":
                require_f32_asked(program, options, name)
                dtype = "float32"
        shape, strides = map(self.channels.for_program, (tuple(value.shape), value.stride()))
        shape, strides = in_elements(name, dtype, shape, strides)
        self.shapes.append(shape)
        element_type = element_type_of(name, dtype)
        return View(name, 0, 0, element_type, tuple(map(_example, shape)), tuple(map(_example, strides)))

    def sizes(self, rules: Mapping[str, Any]) -> list[Any]:
        """The value of each step of evt_binding_shape_rules."""
        values: list[Any] = []
        for kind, *operands in rules["steps"]:
            if kind == "number":
                values.append(operands[0])
            elif kind == "extent":
                values.append(self._given[operands[0]][operands[1]])
            else:
                values.append(_RULE_OPERATORS[kind](*(values[step] for step in operands)))
        return values

    def apply(self, rules: Mapping[str, Any]) -> list[SymbolicShape]:
        """The shapes after the inputs' in evt_binding_shape_rules. Has PyTorch guard what the rules assume."""
        values = self.sizes(rules)
        for relation, left, right in rules["guards"]:
            torch._check(_RULE_OPERATORS[relation](values[left], values[right]))
        shapes = [tuple(values[step] for step in shape) for shape in rules["shapes"]]
        for place, given in self._given.items():
            for extent, assumed_extent in zip(given, shapes[place], strict=True):
                torch._check(extent == assumed_extent)
        return shapes[self._input_count :]
