"""A call's gradients: runs the programs of evt_gradient_text, which are ordinary operations, for any library."""

import abc
import json
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from . import _core
from ._example import Example
from ._operation import Operation, described
from ._options import Options

_NO_TENSOR = -1
_OPTIONS_OF_EVERY_STEP = ("device", "math", "fuse", "arch", "alignment", "tuning", "spare_processors")
_OPTIONS_OF_A_CONVOLUTION = ("stride", "padding", "dilation", "groups", "mode")

Tensors = dict[int, Any]  # by their numbers; scalars may be Python's
Run = Callable[[str, Operation, dict[str, Any]], Sequence[Any]]  # takes the kind of step, and all inputs


class _Step(NamedTuple):
    kind: str
    operation: Operation
    factors: list[int]
    is_transposed: bool
    joins_batches: bool
    is_written: bool
    inputs: dict[str, int]
    sizes: dict[str, Any]  # of further inputs, which are empty
    outputs: list[int]


class _Backward(NamedTuple):
    """For one set of outputs that have gradients."""

    steps: list[_Step]
    seeds: list[int]  # for each output
    gradients: list[int]  # for each of the program's arguments
    tiled: tuple[Any, ...]


def _run(_kind: str, operation: Operation, inputs: dict[str, Any]) -> Sequence[Any]:
    result = operation(**inputs)
    return result if isinstance(result, tuple) else (result,)


def _as_rows(batches: Any) -> Any:
    return batches.reshape(math.prod(batches.shape[:-1]), batches.shape[-1])


def _subset(options: Options, names: Sequence[str]) -> Options:
    return {name: options[name] for name in names if name in options}


class Derivative(abc.ABC):
    """The gradients of one kind of call, by the arguments in `wanted`. A subclass knows one library's arrays."""

    def __init__(self, operation: Operation, example: Example, wanted: Iterable[str]) -> None:
        self._program, self._options, self._example = operation._program, operation._options, example
        self._wanted = tuple(f"{name}.in" if name in self._program.stored else name for name in wanted)
        self._backwards: dict[tuple[bool, ...], _Backward] = {}
        self.input_count, self.output_count = len(self._program.inputs), len(self._program.outputs)
        whole = self._derive((True,) * self.output_count)
        self.has_gradient = tuple(number != _NO_TENSOR for number in whole["gradients"][self.input_count :])
        backward = self._backwards[self.has_gradient] = self._read(whole)
        self._values, self._ranks, self._transposed = whole["values"], whole["ranks"], whole["transposed"]
        read = {number for step in backward.steps for number in (*step.factors, *step.inputs.values())}
        self.kept = sorted(read.intersection(self._values))
        self._forward = operation
        if whole["forward"]:  # which declares every type, and spells out how repacked inputs are read
            settled = ("dtype", "types", "repacked")
            options = {name: value for name, value in self._options.items() if name not in settled}
            self._forward = described(json.dumps([whole["forward"], options]))

    @abc.abstractmethod
    def _empty(self, like: Any, shape: tuple[Any, ...], dtype: str) -> Any:
        """An array without elements."""

    @abc.abstractmethod
    def _move_axis(self, array: Any, source: int, destination: int) -> Any: ...

    def _derive(self, given: tuple[bool, ...]) -> Any:
        outputs = [name for name, is_given in zip(self._program.outputs.values(), given, strict=True) if is_given]
        request = (self._program.handle, self._example.views, self._example.fields, (*self._wanted, *outputs))
        return json.loads(self._program.locating(_core.differentiate, *request))

    def _read(self, parts: Any) -> _Backward:
        steps, sizes = [], self._example.sizes(parts["rules"])
        for step in parts["steps"]:
            operation = described(json.dumps([step["program"], self._step_options(step["kind"])]))
            steps.append(
                _Step(
                    step["kind"],
                    operation,
                    step["factors"],
                    step["transposed"],
                    step["joined"],
                    step["written"],
                    step["inputs"],
                    {name: sizes[number] for name, number in step["sizes"].items()},
                    step["outputs"],
                )
            )
        gradients, seeds = parts["gradients"][: self.input_count], parts["gradients"][self.input_count :]
        contents = dict(zip(self._program.outputs, parts["contents"][self.input_count :], strict=True))
        gradients += [contents[name] for name in self._program.stored]
        return _Backward(steps, seeds, gradients, self._example.apply(parts["rules"])[-1])

    def _step_options(self, kind: str) -> Options:
        options = _subset(self._options, _OPTIONS_OF_EVERY_STEP)
        if kind == "epilogue" or "kind" not in self._options:
            return options
        options |= _subset(self._options, _OPTIONS_OF_A_CONVOLUTION)
        activation, filters = self._example.shapes[:2]
        if kind == "B":
            return options | {"kind": "wgrad", "filter_shape": [int(extent) for extent in filters]}
        if max(options.get("stride", [1])) > 1:  # or else the sizes follow, and so may stay symbolic
            options["input_shape"] = [-1, *map(int, activation[1:])]
        return options | {"kind": "dgrad"}

    def _operands(self, step: _Step, tensors: Tensors, tiled: tuple[Any, ...], like: Any) -> tuple[Any, Any]:
        if step.kind == "epilogue":
            return self._empty(like, (*tiled[:-1], 0), "float16"), self._empty(like, (0, tiled[-1]), "float16")
        gradient, other = (tensors[number] for number in step.factors)
        if "kind" in self._options:
            return gradient, other
        a_is_vector, b_is_vector = (rank == 1 for rank in self._ranks)
        gradient = gradient[..., None] if b_is_vector else gradient
        gradient = gradient[..., None, :] if a_is_vector else gradient
        gradient = _as_rows(gradient) if step.joins_batches else gradient
        gradient = gradient.mT if step.is_transposed else gradient
        if not step.is_written:  # else its program does this
            if other.ndim == 1:
                other = other[:, None] if step.kind == "A" else other[None]
            other = _as_rows(other) if step.joins_batches else other
            other = other if step.is_transposed else other.mT
        return (gradient, other) if (step.kind == "A") != step.is_transposed else (other, gradient)

    def _moved(self, value: Any, source: int, destination: int) -> Any:
        """The steps all work with channels last."""
        moves = self._example.channels.moves(getattr(value, "ndim", 0))
        return self._move_axis(value, source, destination) if moves else value

    def forward(self, inputs: Sequence[Any], run: Run = _run) -> tuple[Sequence[Any], list[Any]]:
        """Takes the program's arguments in order. Returns the outputs, and what `backward` needs."""
        outputs = run("forward", self._forward, dict(zip(self._program.arguments, inputs, strict=True)))
        tensors = dict(zip(self._values, (*inputs[: self.input_count], *outputs), strict=True))
        return outputs[: self.output_count], [tensors[number] for number in self.kept]

    def backward(self, kept: Sequence[Any], seeds: Sequence[Any], run: Run = _run) -> list[Any]:
        """From a gradient or None for each output to the same for each of the program's arguments."""
        given = tuple(has and seed is not None for has, seed in zip(self.has_gradient, seeds, strict=True))
        if not any(given):
            return [None] * len(self._program.arguments)
        if given not in self._backwards:
            self._backwards[given] = self._read(self._derive(given))
        steps, seed_numbers, gradients, tiled = self._backwards[given]
        numbered = zip((*self.kept, *seed_numbers), (*kept, *seeds), strict=True)
        tensors = {number: self._moved(value, 1, -1) for number, value in numbered if number != _NO_TENSOR}
        for step in steps:
            a, b = self._operands(step, tensors, tiled, seeds[given.index(True)])
            inputs = {"A": a, "B": b} | {name: tensors[number] for name, number in step.inputs.items()}
            inputs |= {name: self._empty(a, (size, 0), "uint8") for name, size in step.sizes.items()}
            tensors.update(zip(step.outputs, run(step.kind, step.operation, inputs), strict=True))
        results: list[Any] = [self._moved(tensors.get(number), -1, 1) for number in gradients]
        for place in self._transposed:
            results[place] = None if results[place] is None else results[place].mT
        return results
