"""A call's gradients, in PyTorch's autograd."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .._call import SMALL_INTEGERS, check_names, is_integer, is_number
from .._derivative import Derivative
from .._error import Error
from .._libraries import library_of
from .._operation import Operation
from .._tuning import STEP_TITLES
from .shapes import TorchExample
from .tensors import copy_with_history, needs_gradient, refuse_leaf, refuse_second_gradients

_MOST_DERIVATIVES = 2048

Rehearsed = tuple[str, Operation, dict[str, Any]]  # what a Run would take


class TorchDerivative(Derivative):
    def __init__(self, operation: Operation, inputs: Mapping[str, Any]) -> None:
        program = operation._program
        wanted = (name for name in program.arguments if getattr(inputs[name], "requires_grad", False))
        super().__init__(operation, TorchExample(program, operation._options, inputs), wanted)

    def _empty(self, like: torch.Tensor, shape: tuple[Any, ...], dtype: str) -> torch.Tensor:
        return like.new_empty(shape, dtype=getattr(torch, dtype))

    def _move_axis(self, array: torch.Tensor, source: int, destination: int) -> torch.Tensor:
        return array.movedim(source, destination)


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
        return TorchDerivative(operation, inputs)
    if derivative is None:
        if len(operation._derivatives) >= _MOST_DERIVATIVES:
            operation._derivatives.clear()
        derivative = operation._derivatives[key] = TorchDerivative(operation, inputs)
    return derivative


_kept_casts: "weakref.WeakValueDictionary[int, torch.Tensor]" = weakref.WeakValueDictionary()  # by their leaves' ids


def _to_keep(value: Any, source: torch.Tensor | None, kept: Sequence[Any]) -> Any:
    """Autocast's copy of a source, unless that would then be kept twice. The backward pass then casts it again.

    Sharing one copy between calls would be quicker, but nothing tells when a weight's data has changed.
    """
    if source is None or source.is_inference():
        return value
    if any(each is source for each in kept):
        return source
    base = source if source._base is None else source._base
    has_hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)  # a checkpoint's two runs must keep alike
    is_weight = base.is_leaf and base.requires_grad and not has_hooks
    return source if is_weight and _kept_casts.setdefault(id(base), value) is not value else value


class EvtcCall(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    @staticmethod
    def forward(
        ctx: Any, derivative: Derivative, in_place: bool, sources: dict[int, torch.Tensor], *inputs: Any
    ) -> tuple[torch.Tensor, ...]:
        """`sources` has the originals of the inputs that autocast made, by the ids of those."""
        stored = [tensor.detach() if in_place else tensor.clone() for tensor in inputs[derivative.input_count :]]
        outputs, kept = derivative.forward((*inputs[: derivative.input_count], *stored))
        ctx.derivative = derivative
        ctx.types = [getattr(value, "dtype", None) for value in kept]
        kept = [_to_keep(value, sources.get(id(value)), kept) for value in kept]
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
        parts = zip(ctx.saved_tensors, ctx.types, ctx.numbers, strict=True)
        kept = [number if saved is None else saved.to(dtype) for saved, dtype, number in parts]
        return None, None, None, *ctx.derivative.backward(kept, seeds)


def record(
    operation: Operation, inputs: Mapping[str, Any], in_place: bool = True, given: Mapping[str, Any] | None = None
) -> tuple[torch.Tensor, ...]:
    """Makes the call, with autograd watching. Unless it is `in_place`, it writes copies of the stored outputs.

    `given` has the inputs as they were before autocast.
    """
    if torch._C._are_functorch_transforms_active():
        raise Error("evtc's gradients work with backward() and torch.autograd.grad, but not under torch.func")
    program, derivative = operation._program, _derivative(operation, inputs)
    for name in program.stored if in_place else ():
        refuse_leaf(name, inputs[name])
    apply: Callable[..., tuple[torch.Tensor, ...]] = EvtcCall.apply
    sources = {id(inputs[name]): value for name, value in (given or {}).items() if value is not inputs[name]}
    outputs = apply(derivative, in_place, sources, *(inputs[name] for name in program.arguments))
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
