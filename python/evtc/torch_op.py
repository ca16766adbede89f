"""The operators through which a call goes when PyTorch traces or intercepts it: evtc::run, or run_into for `out`.

`description` holds the program's text and options, so a saved or cached graph needs nothing else. `names` lists the
tensors, the symbolic integers, and then each constant number as NAME=JSON.

An output that is written only in part is in the `out` of run_into. For run, which changes nothing, it is among the
tensors, and the result is a written copy.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.symbolic_shapes import has_static_value
from torch.utils import flop_counter

from . import _core
from ._arrays import HOST
from ._call import asked_type, check_names, in_items, is_integer, is_number
from ._error import Error
from ._names import dtype_of
from ._operation import Operation, described
from ._prepared import prepared_operation
from ._pytorch import sharding
from ._pytorch.gradient import record
from ._pytorch.inductor import shorten_fallback_log
from ._pytorch.shapes import TorchExample
from ._pytorch.tensors import (
    TORCH,
    copy_with_history,
    needs_dispatcher,
    needs_gradient,
    refuse_leaf,
    require_strided,
    under_autocast,
)

Tensors = list[torch.Tensor]
Numbers = list[Any] | None


def _named(names: str, tensors: Sequence[torch.Tensor], numbers: Numbers) -> dict[str, Any]:
    words = [word.partition("=") for word in names.split()]
    passed = zip((name for name, sign, _ in words if not sign), (*tensors, *(numbers or ())), strict=True)
    return dict(passed) | {name: json.loads(text) for name, sign, text in words if sign}


def _listed(result: Any) -> Tensors:
    return list(result) if isinstance(result, tuple) else [result]


def _operation_for(description: str, tensors: Tensors) -> Operation:
    addresses = (
        tensor.data_ptr() for tensor in tensors if tensor.layout == torch.strided and not needs_dispatcher(tensor)
    )
    return prepared_operation(description, addresses) or described(description)


def _compute(description: str, names: str, tensors: Tensors, numbers: Numbers = None) -> Tensors:
    inputs, operation = _named(names, tensors, numbers), _operation_for(description, tensors)
    inputs |= {name: inputs[name].clone() for name in operation._stored if name in inputs}
    return _listed(operation._run(inputs.pop("A", None), inputs.pop("B", None), inputs, {}))


def _compute_into(description: str, names: str, tensors: Tensors, out: Tensors, numbers: Numbers = None) -> None:
    operation = _operation_for(description, tensors)
    inputs, whole = operation._by_name((), _named(names, tensors, numbers), out)
    operation._run(inputs.pop("A", None), inputs.pop("B", None), inputs, operation._name_outputs(whole))


def _new_outputs(operation: Operation, inputs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """All but the stored ones."""
    program = operation._program
    example = TorchExample(program, operation._options, inputs)
    for name, tensor in inputs.items():
        is_placed = isinstance(tensor, torch.Tensor) and (tensor.dim() or not tensor.is_cpu)
        if is_placed and tensor.device != inputs["A"].device:
            raise Error(f"'{name}' is on {tensor.device}, but 'A' is on {inputs['A'].device}")
    channels = example.channels
    settled, rules = program.locating(_core.settle, program.handle, example.views, example.fields)

    def allocate(name: str, dtype: str, shape: tuple[Any, ...]) -> Any:
        items = channels.for_caller(in_items(name, dtype, shape))
        return TORCH.allocator(inputs["A"], items, dtype, channels.moves(len(shape)))()

    return {
        name: allocate(name, dtype_of(name, kind), shape)
        for name, (kind, _), shape in zip(program.outputs, settled, example.apply(json.loads(rules)), strict=True)
        if name not in program.stored
    }


def _allocate(description: str, names: str, tensors: Tensors, numbers: Numbers = None) -> Tensors:
    return list(_new_outputs(described(description), _named(names, tensors, numbers)).values())


def _infer(description: str, names: str, tensors: Tensors, numbers: Numbers = None) -> Tensors:
    operation, inputs = described(description), _named(names, tensors, numbers)
    made = _new_outputs(operation, inputs)
    return [made[name] if name in made else torch.empty_like(inputs[name]) for name in operation._output_names]


def _check_out(description: str, names: str, tensors: Tensors, out: Tensors, numbers: Numbers = None) -> None:
    operation = described(description)
    inputs, whole = operation._by_name((), _named(names, tensors, numbers), out)
    given = operation._name_outputs(whole)
    for name, output in _new_outputs(operation, inputs).items():
        _require_fit(name, output, given[name])


def _require_fit(name: str, output: torch.Tensor, given: torch.Tensor) -> None:
    """Their shapes may differ by axes of extent 1 that only one has."""
    same_rank = given.dim() == output.dim()
    ours, theirs = ([extent for extent in each.shape if same_rank or extent != 1] for each in (output, given))
    if sharding.is_distributed([output]) != sharding.is_distributed([given]):
        raise Error(f"the tensor for '{name}' in 'out' must be a DTensor if the inputs are, and only then")
    if ours != theirs or given.dtype != output.dtype or given.device != output.device:
        raise Error(f"the output '{name}' has another shape, type or device than its tensor in 'out'")


def _distribute(description: str, names: str, tensors: Tensors, numbers: Numbers = None) -> Tensors:
    def run_part(parts: Tensors) -> Tensors:
        return list(torch.ops.evtc.run.default(description, names, parts, numbers))

    return sharding.run(described(description), _named(names, tensors, numbers), run_part)


def _track(description: str, names: str, tensors: Tensors, numbers: Numbers = None) -> Any:
    """A formula from register_autograd could save only the inputs and outputs. This runs a program with more."""
    if sharding.is_distributed(tensors):
        return _distribute(description, names, tensors, numbers)
    inputs = _named(names, tensors, numbers)
    if needs_gradient(inputs, {}):
        return list(record(described(description), inputs, in_place=False))
    with torch._C._AutoDispatchBelowAutograd():
        return torch.ops.evtc.run.default(description, names, tensors, numbers)


def _count_flops(description: str, names: str, tensors: Tensors, *rest: Any, **keywords: Any) -> int:
    operation = described(description)
    out = rest[0] if rest and rest[0] and isinstance(rest[0][0], torch.Tensor) else None
    numbers = rest[-1] if rest and rest[-1] is not out else None
    inputs, _ = operation._by_name((), _named(names, tensors, numbers), out)
    example = TorchExample(operation._program, operation._options, inputs)
    return int(_core.work(_core.plan(operation._program.handle, example.views, example.fields, HOST))[0])


def _define(name: str, out: str, result: str, compute: Any, infer: Any) -> None:
    schema = f"(str description, str names, Tensor[] tensors, {out}Scalar[]? numbers=None) -> {result}"
    torch.library.define(f"evtc::{name}", schema, tags=(torch.Tag.pt2_compliant_tag,))
    torch.library.impl(f"evtc::{name}", "CompositeExplicitAutograd", torch.compiler.disable(compute))
    torch.library.register_fake(f"evtc::{name}", infer)


_define("run", "", "Tensor[]", _compute, _infer)
_define("run_into", "Tensor(a!)[] out, ", "()", _compute_into, _check_out)
_define("allocate", "", "Tensor[]", _allocate, _allocate)
torch.library.impl("evtc::run", "Autograd", torch.compiler.disable(_track))
sharding.register(torch.ops.evtc.run.default, _distribute)
shorten_fallback_log()
_COUNTED = [torch.ops.evtc.run, torch.ops.evtc.run_into]
flop_counter.register_flop_formula(_COUNTED, get_raw=True)(_count_flops)


def _tell_counters() -> None:
    """A counter copies the formulas when it is made, which may have been before this module was imported."""
    for mode in torch.utils._python_dispatch._get_current_dispatch_mode_stack():
        if isinstance(getattr(mode, "counter", None), flop_counter.FlopCounterMode):
            for each in _COUNTED:
                mode.counter.flop_registry.setdefault(each, _count_flops)


def _describe(
    description: str, overrides: Mapping[str, Any], given: list[str], output_types: dict[str, torch.dtype]
) -> tuple[str, list[str], list[str]]:
    """The call's description, the inputs that autocast may cast, and the inputs that are f32 as numbers."""
    operation = described(description)._with(overrides)
    program = operation._program
    check_names(program, dict.fromkeys(given, 0), output_types)
    types = {program.outputs[name]: dtype for name, dtype in output_types.items()}
    f32 = (0, _core.type_from_name("f32"))
    floats = [name for name in program.inputs if asked_type(program, operation._options, name) in f32]
    return (operation._with({"types": types}) if types else operation)._description, operation._autocast_inputs, floats


def _spell(name: str, number: Any) -> str:
    if not is_number(number):
        raise Error(f"'{name}' must be a PyTorch tensor or a number, not {type(number).__name__}")
    return f"{name}={json.dumps(int(number) if is_integer(number) else float(number))}"


torch.compiler.assume_constant_result(_describe)
torch.compiler.assume_constant_result(_spell)


def _is_symbolic(value: Any) -> bool:
    return isinstance(value, int | float | torch.SymInt | torch.SymFloat) and not has_static_value(value)


def _deliver(name: str, output: torch.Tensor, out: dict[str, torch.Tensor]) -> torch.Tensor:
    if name not in out:
        return output
    _require_fit(name, output, out[name])
    if output.requires_grad:  # so it is a stored one
        return copy_with_history(out[name], output)
    return out[name].copy_(output.reshape(out[name].shape))


def dispatch(
    description: str,
    output_names: tuple[str, ...],
    stored: tuple[str, ...],
    options: Mapping[str, Any] | None,
    inputs: dict[str, Any],
    out: dict[str, torch.Tensor],
) -> Any:
    """An Operation's call, in a form that torch.compile can follow."""
    given = [name for name, value in inputs.items() if value is not None]
    description, autocast_inputs, floats = _describe(
        description, options or {}, given, {name: tensor.dtype for name, tensor in out.items()}
    )
    is_compiling = torch.compiler.is_dynamo_compiling()
    tensors, symbols, constants = {}, {}, []
    for name, value in inputs.items():
        if isinstance(value, torch.Tensor):
            if not is_compiling:  # Dynamo reads no layouts in a function's backward; the operator checks them too
                require_strided(name, value)
            tensors[name] = under_autocast(value) if name in autocast_inputs and not out else value
        elif name in stored:
            raise Error(f"'{name}' must be a PyTorch tensor, not {type(value).__name__}")
        elif not _is_symbolic(value):
            constants += [] if value is None else [_spell(name, value)]
        elif isinstance(value, float | torch.SymFloat) and name in floats:
            # PyTorch compiles afresh for each value of a float, unless only arithmetic on tensors reads it.
            tensors[name] = torch.ones((), dtype=torch.float32, device=inputs["A"].device) * value
        else:
            symbols[name] = value
    others = [*symbols, *constants]
    arguments = (description, " ".join([*tensors, *others]), list(tensors.values()))
    numbers = list(symbols.values()) or None
    if not is_compiling:
        _tell_counters()
    written = {**out, **{name: tensors[name] for name in stored}}
    is_recorded = len(written) > 0 and needs_gradient(tensors, out)  # which refuses that with an `out`
    for name in stored if is_recorded else ():
        refuse_leaf(name, tensors[name])
    every_tensor = [*tensors.values(), *out.values()]
    if written and not is_recorded and all(_is_plain(tensor, is_compiling) for tensor in every_tensor):
        whole = [name for name in output_names if name not in stored]
        made = torch.ops.evtc.allocate(*arguments, numbers) if len(out) < len(whole) else []
        results = [written[name] if name in written else made[whole.index(name)] for name in output_names]
        read = {name: tensor for name, tensor in tensors.items() if name not in stored}
        torch.ops.evtc.run_into(description, " ".join([*read, *others]), list(read.values()), results, numbers)
    else:
        outputs = torch.ops.evtc.run(*arguments, numbers)
        results = [_deliver(name, outputs[place], written) for place, name in enumerate(output_names)]
    return results[0] if len(results) == 1 else tuple(results)


def _is_plain(tensor: torch.Tensor, is_compiling: bool) -> bool:
    """Whether evtc::run_into can take it. TorchScript would drop an operator that returns nothing."""
    if is_compiling:
        return type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return type(tensor) in (FakeTensor, FunctionalTensor) or not (needs_dispatcher(tensor) or torch.jit.is_tracing())
