"""A call's gradients: runs the programs of evt_gradient_text, which are ordinary operations, on PyTorch's tensors."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .. import _core
from .._call import SMALL_INTEGERS, check_names, is_integer, is_number
from .._error import Error
from .._libraries import library_of
from .._operation import Operation, described
from .._options import Options
from .._tuning import STEP_TITLES
from .shapes import Example
from .tensors import copy_with_history, needs_gradient, refuse_leaf, refuse_second_gradients

_NO_TENSOR = -1
_MOST_DERIVATIVES = 2048
_OPTIONS_OF_EVERY_STEP = ("device", "math", "fuse", "arch", "alignment", "tuning", "spare_processors")
_OPTIONS_OF_A_CONVOLUTION = ("stride", "padding", "dilation", "groups", "mode")

Tensors = dict[int, Any]  # by their numbers; scalars may be Python's
Run = Callable[[str, Operation, dict[str, Any]], Sequence[torch.Tensor]]  # takes the kind of step, and all inputs
Rehearsed = tuple[str, Operation, dict[str, Any]]  # what a Run would take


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


def _run(_kind: str, operation: Operation, inputs: dict[str, Any]) -> Sequence[torch.Tensor]:
    result = operation(**inputs)
    return result if isinstance(result, tuple) else (result,)


def _subset(options: Options, names: Sequence[str]) -> Options:
    return {name: options[name] for name in names if name in options}


class Derivative:
    """The gradients of one kind of call."""

    def __init__(self, operation: Operation, inputs: Mapping[str, Any]) -> None:
        self._program, self._options = operation._program, operation._options
        self._example = Example(self._program, self._options, inputs)
        wanted = (name for name in self._program.arguments if getattr(inputs[name], "requires_grad", False))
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

    def _operands(self, step: _Step, tensors: Tensors, tiled: tuple[Any, ...], like: torch.Tensor) -> tuple[Any, Any]:
        if step.kind == "epilogue":
            return like.new_empty((*tiled[:-1], 0), dtype=torch.half), like.new_empty((0, tiled[-1]), dtype=torch.half)
        gradient, other = (tensors[number] for number in step.factors)
        if "kind" in self._options:
            return gradient, other
        a_is_vector, b_is_vector = (rank == 1 for rank in self._ranks)
        gradient = gradient.unsqueeze(-1) if b_is_vector else gradient
        gradient = gradient.unsqueeze(-2) if a_is_vector else gradient
        gradient = gradient.flatten(0, -2) if step.joins_batches else gradient
        gradient = gradient.mT if step.is_transposed else gradient
        if not step.is_written:  # else its program does this
            other = other.unsqueeze(-1 if step.kind == "A" else -2) if other.dim() == 1 else other
            other = other.flatten(0, -2) if step.joins_batches else other
            other = other if step.is_transposed else other.mT
        return (gradient, other) if (step.kind == "A") != step.is_transposed else (other, gradient)

    def _moved(self, value: Any, source: int, destination: int) -> Any:
        """The steps all work with channels last."""
        moves = isinstance(value, torch.Tensor) and self._example.channels.moves(value.dim())
        return value.movedim(source, destination) if moves else value

    def forward(self, inputs: Sequence[Any], run: Run = _run) -> tuple[Sequence[torch.Tensor], list[Any]]:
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
            inputs |= {name: a.new_empty((size, 0), dtype=torch.uint8) for name, size in step.sizes.items()}
            tensors.update(zip(step.outputs, run(step.kind, step.operation, inputs), strict=True))
        results: list[Any] = [self._moved(tensors.get(number), -1, 1) for number in gradients]
        for place in self._transposed:
            results[place] = None if results[place] is None else results[place].mT
        return results


def _fingerprint(value: Any) -> object:
    if not isinstance(value, torch.Tensor):  # a number's type may depend on this much, and a symbolic one has no hash
        return value if isinstance(value, torch.SymInt) else is_integer(value) and 1 + (abs(value) >= SMALL_INTEGERS)
    return value.dtype, value.shape, value.requires_grad, value.layout == torch.strided and value.stride()


def _derivative(operation: Operation, inputs: Mapping[str, Any]) -> Derivative:
    check_names(operation._program, inputs, ())
    for name, value in inputs.items():
        is_scalar = name not in ("A", "B") and (is_number(value) or library_of(value) is None)
        if not isinstance(value, torch.Tensor) and not is_scalar:
            raise Error(f"'{name}' must be a PyTorch tensor, since another argument requires a gradient")
    key = tuple(_fingerprint(inputs[name]) for name in operation._program.arguments)
    try:
        derivative: Derivative | None = operation._derivatives.get(key)
    except TypeError:  # symbolic sizes have no hash, and each trace needs its own guards
        return Derivative(operation, inputs)
    if derivative is None:
        if len(operation._derivatives) >= _MOST_DERIVATIVES:
            operation._derivatives.clear()
        derivative = operation._derivatives[key] = Derivative(operation, inputs)
    return derivative


class EvtcCall(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    @staticmethod
    def forward(ctx: Any, derivative: Derivative, in_place: bool, *inputs: Any) -> tuple[torch.Tensor, ...]:
        stored = [tensor.detach() if in_place else tensor.clone() for tensor in inputs[derivative.input_count :]]
        outputs, kept = derivative.forward((*inputs[: derivative.input_count], *stored))
        ctx.derivative = derivative
        ctx.numbers = [None if isinstance(value, torch.Tensor) else value for value in kept]
        ctx.save_for_backward(*(value if isinstance(value, torch.Tensor) else None for value in kept))
        ctx.mark_non_differentiable(
            *(out for out, has in zip(outputs, derivative.has_gradient, strict=True) if not has)
        )
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> tuple[Any, ...]:
        refuse_second_gradients()
        kept = [
            number if saved is None else saved for saved, number in zip(ctx.saved_tensors, ctx.numbers, strict=True)
        ]
        return None, None, *ctx.derivative.backward(kept, seeds)


def record(operation: Operation, inputs: Mapping[str, Any], in_place: bool = True) -> tuple[torch.Tensor, ...]:
    """Makes the call, with autograd watching. Unless it is `in_place`, it writes copies of the stored outputs."""
    if torch._C._are_functorch_transforms_active():
        raise Error("evtc's gradients work with backward() and torch.autograd.grad, but not under torch.func")
    program, derivative = operation._program, _derivative(operation, inputs)
    for name in program.stored if in_place else ():
        refuse_leaf(name, inputs[name])
    apply: Callable[..., tuple[torch.Tensor, ...]] = EvtcCall.apply
    outputs = apply(derivative, in_place, *(inputs[name] for name in program.arguments))
    if not (in_place and program.stored):
        return outputs
    # A function with several outputs may not write to a view. So it returns an alias, and copy_, which sees that it has
    # nothing to move, gives the caller's tensor that history.
    named = dict(zip(program.outputs, outputs, strict=True))
    for name in program.stored:
        named[name] = copy_with_history(inputs[name], named[name]) if named[name].requires_grad else inputs[name]
    return tuple(named.values())


def _rehearse(derivative: Derivative, inputs: Mapping[str, Any]) -> list[Rehearsed]:
    """The calls of a forward and a backward pass, none of which runs."""
    calls = []

    def note(kind: str, step: Operation, given: dict[str, Any]) -> Sequence[torch.Tensor]:
        calls.append((kind, step, dict(given)))
        call = step._call(given.pop("A"), given.pop("B"), (), given, needs_data=False)
        return call.create_outputs(step._settle(call))

    with torch.no_grad():
        outputs, kept = derivative.forward([inputs[name] for name in derivative._program.arguments], note)
        derivative.backward(kept, outputs, note)  # the outputs stand in for their gradients
    return calls


def explain(operation: Operation, inputs: Mapping[str, Any]) -> str:
    if not any(getattr(value, "requires_grad", False) for value in inputs.values()):
        raise Error("no argument requires a gradient, so there is none to explain")
    calls = _rehearse(_derivative(operation, inputs), inputs)
    return "\n".join(f"==== {STEP_TITLES[kind]}\n{step.explain(**given)}" for kind, step, given in calls)


def tunable_steps(operation: Operation, inputs: Mapping[str, Any]) -> list[Rehearsed]:
    """The products that training runs in place of the call, or after it. A pass with k = 0 has nothing to tune."""
    if not needs_gradient(inputs, {}):
        return []
    try:
        derivative = _derivative(operation, inputs)
    except Error:  # it has no gradient, so its parameters can only be meant for inference
        return []
    return [call for call in _rehearse(derivative, inputs) if call[0] != "epilogue" and call[1] is not operation]
