"""The operator evtc::run, through which a call goes when PyTorch traces it.

Its first argument holds the program's text and options, so a saved or cached graph needs nothing else.
"""

import functools
import json
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from . import _core
from ._arrays import View, dense_strides
from ._call import Channels, check_names, element_type_of, number_view
from ._error import Error
from ._names import dtype_of
from ._operation import Operation
from ._options import fields, merged
from ._program import program_of
from ._torch import TORCH, dtype_name, refuse_gradient

_READ_AS = {"int64": "int32", "float64": "float32"}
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


@functools.lru_cache(maxsize=1024)
def _operation(description: str) -> Operation:
    text, options = json.loads(description)
    return Operation(program_of(text), merged({"kind": "fprop"} if "kind" in options else {}, options), {})


def _named(names: str, tensors: Sequence[torch.Tensor], numbers: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(names.split(), (*tensors, *numbers), strict=True))


def _compute(description: str, names: str, tensors: list[torch.Tensor], numbers: list[Any]) -> list[torch.Tensor]:
    inputs = _named(names, tensors, numbers)
    result = _operation(description)._run(inputs.pop("A", None), inputs.pop("B", None), inputs, None)
    return list(result) if isinstance(result, tuple) else [result]


def _example(size: Any) -> int:
    hint = size.node.hint if isinstance(size, torch.SymInt) else size
    return _GUESS_FOR_UNKNOWN_SIZE if hint is None else int(hint)


def _apply_rules(rules: str, shapes: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Evaluates evt_binding_shape_rules on the inputs' symbolic shapes, and has PyTorch guard what they assume."""
    parts = json.loads(rules)
    values: list[Any] = []
    for kind, *operands in parts["steps"]:
        if kind == "number":
            values.append(operands[0])
        elif kind == "extent":
            values.append(shapes[operands[0]][operands[1]])
        else:
            values.append(_RULE_OPERATORS[kind](*(values[step] for step in operands)))
    for relation, left, right in parts["guards"]:
        torch._check(_RULE_OPERATORS[relation](values[left], values[right]))
    return [tuple(values[step] for step in shape) for shape in parts["shapes"][len(shapes) :]]


def _infer(description: str, names: str, tensors: list[torch.Tensor], numbers: list[Any]) -> list[torch.Tensor]:
    operation, inputs = _operation(description), _named(names, tensors, numbers)
    program, options = operation._program, operation._options
    check_names(program, inputs, ())
    channels = Channels(options, inputs["A"].dim())
    views, shapes = [], []
    for name in program.inputs:
        value = inputs[name]
        if not isinstance(value, torch.Tensor):
            shapes.append(())
            views.append(number_view(program, options, name, 0))
            continue
        channels.check_input(name, value.dim())
        shapes.append(channels.for_program(tuple(value.shape)))
        shape, dtype = tuple(map(_example, shapes[-1])), dtype_name(value)
        views.append(View(name, 0, 0, element_type_of(name, _READ_AS.get(dtype, dtype)), shape, dense_strides(shape)))
    settings = fields(options, views[0].shape, views[1].shape)
    settled, rules = program.locating(_core.settle, program.handle, tuple(views), settings)
    return [
        TORCH.allocator(inputs["A"], channels.for_caller(shape), dtype_of(name, kind), channels.moves(len(shape)))()
        for name, (kind, _), shape in zip(program.outputs, settled, _apply_rules(rules, shapes), strict=True)
    ]


_SCHEMA = "(str description, str names, Tensor[] tensors, Scalar[] numbers) -> Tensor[]"
torch.library.custom_op("evtc::run", _compute, mutates_args=(), schema=_SCHEMA).register_fake(_infer)


def _describe(description: str, overrides: Mapping[str, Any], output_types: dict[str, torch.dtype]) -> str:
    operation = _operation(description)._with(overrides)
    check_names(operation._program, dict.fromkeys(operation._program.inputs, 0), output_types)
    types = {operation._program.outputs[name]: dtype for name, dtype in output_types.items()}
    return operation._with({"types": types})._description


torch.compiler.assume_constant_result(_describe)


def _deliver(name: str, output: torch.Tensor, out: dict[str, torch.Tensor]) -> torch.Tensor:
    if name not in out:
        return output
    if out[name].shape != output.shape or out[name].dtype != output.dtype:
        raise Error(f"the output '{name}' has another shape or type than its tensor in 'out'")
    return out[name].copy_(output)


def dispatch(
    description: str,
    output_names: tuple[str, ...],
    options: Mapping[str, Any] | None,
    inputs: dict[str, Any],
    out: dict[str, torch.Tensor],
) -> Any:
    """An Operation's call, in a form that torch.compile can follow."""
    tensors = {name: value for name, value in inputs.items() if isinstance(value, torch.Tensor)}
    numbers = {name: value for name, value in inputs.items() if name not in tensors and value is not None}
    for name, tensor in [*tensors.items(), *out.items()]:
        refuse_gradient(name, tensor)
    if options is not None or out:
        description = _describe(description, options or {}, {name: tensor.dtype for name, tensor in out.items()})
    names = " ".join([*tensors, *numbers])
    outputs = torch.ops.evtc.run(description, names, list(tensors.values()), list(numbers.values()))
    results = [_deliver(name, outputs[place], out) for place, name in enumerate(output_names)]
    return results[0] if len(results) == 1 else tuple(results)
