"""A call's arguments without their data, for libraries that trace. evtc settles a program for their sizes, and says how
that generalises."""

import abc
import operator
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from ._arrays import View
from ._call import Channels, check_names, element_type_of, has_i64, in_elements, number_view, require_f32_asked
from ._options import Options, fields
from ._program import Program

SymbolicShape = tuple[Any, ...]
Operators = dict[str, Callable[[Any, Any], Any]]


class Example(abc.ABC):
    """A call's inputs and then its stored outputs. Shapes are in the program's order of axes."""

    operators: ClassVar[Operators] = {  # of evt_binding_shape_rules
        "+": operator.add,
        "-": operator.sub,
        "*": operator.mul,
        "//": lambda left, right: 0 if isinstance(right, int) and right == 0 else left // right,
        "%": lambda left, right: 0 if isinstance(right, int) and right == 0 else left % right,
        "min": min,
        "max": max,
        "==": operator.eq,
        "!=": operator.ne,
        "<=": operator.le,
        ">": operator.gt,
    }

    def __init__(self, program: Program, options: Options, inputs: Mapping[str, Any]) -> None:
        check_names(program, inputs, ())
        self.channels = Channels(options, inputs["A"].ndim)
        self.shapes: list[SymbolicShape] = []
        self._program, self._options, self._meets_i64 = program, options, has_i64(program, inputs)
        self.views = tuple(self._view(name, inputs[name]) for name in program.arguments)
        signature = (*program.inputs, *program.outputs.values())
        self._given = {signature.index(name): shape for name, shape in zip(program.arguments, self.shapes, strict=True)}
        self.fields = fields(options, self.views[0].shape, self.views[1].shape)

    @abc.abstractmethod
    def _layout(self, name: str, value: Any) -> tuple[str, SymbolicShape, SymbolicShape] | None:
        """An array's dtype, shape and strides; None for a number."""

    def _plain_size(self, size: Any) -> int:
        return int(size)

    def _plain_number(self, number: Any) -> Any:
        return number

    def _view(self, name: str, value: Any) -> View:
        layout = self._layout(name, value)
        if layout is None:
            self.shapes.append(())
            return number_view(self._program, self._options, name, self._plain_number(value), self._meets_i64)
        dtype, shape, strides = layout
        if name in self._program.inputs:
            self.channels.check_input(name, len(shape))
            if dtype == "float64":
                require_f32_asked(self._program, self._options, name)
                dtype = "float32"
        shape, strides = in_elements(name, dtype, *map(self.channels.for_program, (shape, strides)))
        self.shapes.append(shape)
        shape, strides = (tuple(map(self._plain_size, sizes)) for sizes in (shape, strides))
        return View(name, 0, 0, element_type_of(name, dtype), shape, strides)

    def sizes(self, rules: Mapping[str, Any]) -> list[Any]:
        """The value of each step of evt_binding_shape_rules."""
        values: list[Any] = []
        for kind, *operands in rules["steps"]:
            if kind == "number":
                values.append(operands[0])
            elif kind == "extent":
                values.append(self._given[operands[0]][operands[1]])
            else:
                values.append(self.operators[kind](*(values[step] for step in operands)))
        return values

    def _assume(self, rules: Mapping[str, Any], values: list[Any]) -> None:
        """Plain sizes are those that the rules were made for, so they meet every guard."""
        return

    def apply(self, rules: Mapping[str, Any]) -> list[SymbolicShape]:
        """The shapes after the inputs' in evt_binding_shape_rules."""
        values = self.sizes(rules)
        self._assume(rules, values)
        return [tuple(values[step] for step in shape) for shape in rules["shapes"][len(self._program.inputs) :]]
