"""evtc.gemm and evtc.conv, and what they return."""

import functools
import json
import sys
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, overload

from . import _core
from ._arrays import HOST, Shape, WorkspaceAllocator
from ._call import Call, autocast_inputs
from ._checking import CheckResult, check_kernel, result_of
from ._error import Error
from ._function import read_function
from ._libraries import needs_xla
from ._options import Options, merged
from ._prepared import Prepared
from ._program import Program, program_of
from ._tuning import TuneResult, search

EXECUTORS = ("cpu", "sim", "cuda")  # in the order of evt_executor
_MOST_CALLS_REMEMBERED = 2048
_MOST_OPTION_SETS = 256

_living: "weakref.WeakValueDictionary[int, Operation]" = weakref.WeakValueDictionary()

Source = str | Callable[..., Any]
Overrides = Mapping[str, Any] | None


def _has_gpu() -> bool:
    try:
        _core.wait(HOST, 0)
    except Error:
        return False
    return True


class Operation:
    """A product and its epilogue, from `gemm` or `conv`. Methods shown with `...` take the arguments of a call.

    Those that need no values also take meta tensors. For host arrays, `source` and `explain` start no CUDA context, and
    describe the option `arch`, else the thread's GPU, else an H100. An operation may be pickled, shared by threads and
    used after a fork, and releases the GIL while it compiles, launches or interprets.
    """

    def __init__(
        self, program: Program, options: Options, defaults: dict[str, Any], positional: tuple[str, ...] = ()
    ) -> None:
        self._program, self._options, self._defaults, self._positional = program, options, defaults, positional
        self._description = json.dumps([program.text, options])
        self._output_names = tuple(program.outputs)
        self._stored = program.stored
        self._autocast_inputs = autocast_inputs(program, options)
        self._variants: dict[str, Operation] = {}
        self._plans: dict[object, _core.Plan] = {}
        self._keeping_plans: dict[object, _core.Plan] = {}
        self._settled: dict[object, list[tuple[int, Shape]]] = {}
        self._shortcuts: dict[int, object] = {}
        _living[id(self)] = self
        self._derivatives: dict[object, Any] = {}
        self._fixed: dict[str, int] = {}  # the addresses of a Prepared's own arrays

    def __call__(
        self, /, A: Any = None, B: Any = None, *rest: Any, out: Any = None, options: Overrides = None, **inputs: Any
    ) -> Any:
        """Returns the output, or a tuple of several in the program's order. On a GPU it only queues the work."""
        if rest or (out is not None and self._stored):
            inputs, out = self._by_name(rest, inputs, out)
        if self._defaults:
            inputs = {**self._defaults, **inputs}
        if hasattr(A, "__torch_dispatch__"):
            import torch  # Dynamo would go through all of sys.modules, and fail if that changed meanwhile
        elif needs_xla({"A": A, "B": B, **inputs}, self._stored):
            from .jax_op import dispatch as dispatch_to_xla

            return dispatch_to_xla(self._with(options), {"A": A, "B": B, **inputs}, self._name_outputs(out))
        else:
            torch = sys.modules.get("torch")
        if torch is None:
            return self._with(options)._run_in_full(A, B, inputs, self._name_outputs(out))
        is_compiling, state = torch.compiler.is_dynamo_compiling(), torch._C
        if not (is_compiling or state._is_any_autocast_enabled() or state._is_tracing() or _carve_out(state)):
            shortcuts = self._shortcuts if options is None else self._with(options)._shortcuts
            try:  # as in _run, but here, to spare a cached call a Python frame
                result = _core.take_shortcut(shortcuts, A, B, inputs, out, self._output_names)
            except Error as error:
                raise self._program.located(error) from None
            if result is not None:
                return result
        from ._pytorch.tensors import is_intercepted, needs_gradient

        out, named = self._name_outputs(out), {"A": A, "B": B, **inputs}
        if isinstance(A, torch.Tensor) and (is_compiling or is_intercepted([*named.values(), *out.values()])):
            from .torch_op import dispatch

            return dispatch(self._description, self._output_names, self._stored, options, named, out)
        operation = self._with(options)
        given, named = named, named if out else operation._autocast(named)
        if needs_gradient(named, out):
            from ._pytorch.gradient import record

            outputs = record(operation, named, given=given)
            return outputs[0] if len(outputs) == 1 else outputs
        return operation._run(named.pop("A"), named.pop("B"), named, out)

    def prepare(self, /, **fixed: Any) -> "Prepared":
        """Copies any of A, B and the inputs. Calls of the result leave them out, and do once what needs only them."""
        return Prepared(Operation(self._program, self._options, self._defaults, self._positional), fixed)

    def reference(
        self, /, A: Any = None, B: Any = None, *rest: Any, options: Overrides = None, **arguments: Any
    ) -> Any:
        """What the interpreter computes, wherever the arrays are."""
        return self._with(options)(A, B, *rest, options={"device": "cpu"}, **arguments)

    def check(
        self, /, A: Any = None, B: Any = None, *rest: Any, options: Overrides = None, **arguments: Any
    ) -> CheckResult:
        """Runs the kernels on copies of the inputs, on the simulator if there is no GPU, and judges their results."""
        call = self._with(options)._call(A, B, rest, arguments)
        device, gpu = _choose_device(call, for_host="auto")
        if device == "cpu":
            raise Error("device='cpu' is the interpreter, which check compares kernels with: use 'sim' or 'cuda'")
        if device == "auto":
            device = "cuda" if _has_gpu() else "sim"
        call.wait_for(call.libraries)
        request = (self._program.handle, call.views(), call.fields, EXECUTORS.index(device), gpu)
        return result_of(self._program.locating(_core.check, *request), device)

    def check_kernel(
        self, fn: Callable[..., Any], /, *operands: Any, options: Overrides = None, **named: Any
    ) -> CheckResult:
        """Judges `fn`, which is called as this would be: on copies of the arrays, and then on fills of their shapes,
        types and strides. Numbers keep their values, as do arrays inside `evtc.testing.fixed`."""
        return check_kernel(self._with(options), fn, operands, named)

    def source(self, /, A: Any = None, B: Any = None, *rest: Any, options: Overrides = None, **arguments: Any) -> str:
        """The kernels for these arguments, as one CUDA C++ file. Needs no GPU."""
        return _core.source(_plan(self._with(options)._call(A, B, rest, arguments, needs_data=False)))

    def explain(self, /, A: Any = None, B: Any = None, *rest: Any, options: Overrides = None, **arguments: Any) -> str:
        """The signature, the optimised program, the kernels and why they were chosen. Needs no GPU."""
        operation = self._with(options)
        call = operation._call(A, B, rest, arguments, needs_data=False)
        return _core.explain(operation._keeping_plan(call) or _plan(call))

    def tune(
        self, /, A: Any = None, B: Any = None, *rest: Any, options: Overrides = None, **arguments: Any
    ) -> TuneResult:
        """Finds the fastest configuration for arguments like these, whose values it ignores, and remembers it.

        If autograd would record the call, it does the same for each product that training takes.
        """
        operation, out = self._with(options), arguments.pop("out", None)
        inputs, out = self._by_name(rest, arguments, out)
        inputs = {"A": A, "B": B, **self._defaults, **inputs}
        result = operation._tune({**inputs, "out": out})
        if self._name_outputs(out) or not hasattr(A, "__torch_dispatch__"):
            return result
        from ._pytorch.gradient import tunable_steps

        steps = tunable_steps(operation, operation._autocast(inputs))
        return replace(result, steps={kind: step._tune(given) for kind, step, given in steps})

    def explain_gradient(
        self, /, A: Any = None, B: Any = None, *rest: Any, options: Overrides = None, **inputs: Any
    ) -> str:
        """What `explain` says of each program that gives the gradients of the PyTorch tensors that require them."""
        from ._pytorch.gradient import explain

        operation = self._with(options)
        inputs, _ = self._by_name(rest, inputs, None)
        return explain(operation, operation._autocast({"A": A, "B": B, **self._defaults, **inputs}))

    def __repr__(self) -> str:
        settings = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return f"evtc.{'conv' if 'kind' in self._options else 'gemm'}({self._program.text!r}{settings})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Operation, (self._program, self._options, self._defaults, self._positional)

    def _by_name(self, rest: tuple[Any, ...], inputs: dict[str, Any], out: Any) -> tuple[dict[str, Any], Any]:
        """The inputs and `out`, with the stored outputs among the former: like them, they have values that matter."""
        if len(rest) > len(self._positional):
            names = ", ".join(("A", "B", *self._positional)[:-1]) + " and " + ("B", *self._positional)[-1]
            raise Error(f"only {names} go by position; give the other inputs by name")
        further = [(self._positional[place], value) for place, value in enumerate(rest)]
        if out is not None and self._stored:
            named = self._name_outputs(out)
            further += [(name, named[name]) for name in self._stored if name in named]
            out = {name: array for name, array in named.items() if name not in self._stored} or None
        inputs = dict(inputs)
        for name, value in further:
            if name in inputs and not (name in self._stored and inputs[name] is value):
                raise Error(f"'{name}' is given twice")
            inputs[name] = value
        return inputs, out

    def _name_outputs(self, out: Any) -> dict[str, Any]:
        if out is None or isinstance(out, Mapping):
            return dict(out or {})
        arrays = out if isinstance(out, (tuple, list)) else (out,)
        whole = [name for name in self._output_names if name not in self._stored]
        names = whole if len(arrays) == len(whole) else list(self._output_names)
        if len(arrays) != len(names):
            raise Error(f"'out' must be a dict, or hold an array for each of {', '.join(names)}")
        return {name: arrays[place] for place, name in enumerate(names)}

    def _with(self, options: Overrides) -> "Operation":
        if options is None:
            return self
        key = repr(options)
        variant = self._variants.get(key)
        if variant is None:
            if len(self._variants) >= _MOST_OPTION_SETS:
                self._variants.clear()
            variant = Operation(self._program, merged(self._options, options), self._defaults, self._positional)
            self._variants[key] = variant
            variant._fixed = self._fixed
        return variant

    def _autocast(self, inputs: dict[str, Any]) -> dict[str, Any]:
        if not hasattr(inputs["A"], "__torch_dispatch__"):
            return inputs
        from ._pytorch.tensors import under_autocast

        distinct = {id(inputs[name]): inputs[name] for name in self._autocast_inputs if name in inputs}
        cast = {key: under_autocast(operand) for key, operand in distinct.items()}
        return inputs | {name: cast[id(inputs[name])] for name in self._autocast_inputs if name in inputs}

    def _sparing(self, a: object) -> "Operation":
        """With the multiprocessors that PyTorch keeps from its own products left alone."""
        count = hasattr(a, "__torch_dispatch__") and _carve_out(sys.modules["torch"]._C)
        return self._with({"spare_processors": count}) if count and "spare_processors" not in self._options else self

    def _call(
        self, a: object, b: object, rest: tuple[Any, ...], arguments: dict[str, Any], needs_data: bool = True
    ) -> Call:
        out = arguments.pop("out", None)
        arguments, out = self._by_name(rest, arguments, out)
        out = self._name_outputs(out)
        inputs = {"A": a, "B": b, **self._defaults, **arguments}
        options = self._sparing(a)._options
        return Call(self._program, options, inputs if out else self._autocast(inputs), out, needs_data)

    def _run(self, a: object, b: object, inputs: dict[str, Any], out: dict[str, Any]) -> Any:
        operation = self._sparing(a)
        try:
            result = _core.take_shortcut(operation._shortcuts, a, b, inputs, out, self._output_names)
        except Error as error:
            raise self._program.located(error) from None
        return operation._run_in_full(a, b, inputs, out) if result is None else result

    def _run_in_full(self, a: object, b: object, inputs: dict[str, Any], out: dict[str, Any]) -> Any:
        named = {"A": a, "B": b, **inputs}
        call = Call(self._program, self._options, named, out)
        device, gpu = _choose_device(call, for_host="cpu")
        outputs = call.create_outputs(self._settle(call))
        call.will_write()
        if device == "cuda" and call.gpu != HOST:
            plan, workspace = self._launch(call)
            if not call.has_copies:
                places = {name: place for place, name in enumerate(named)}
                places |= {self._program.outputs[name]: place for place, name in enumerate(out, len(named))}
                sources = tuple(places.get(view.name, -1) for view in call.views())
                allocators = tuple(map(call.allocators.get, self._output_names))
                parts = (plan, call.views(), gpu, sources, allocators, workspace)
                _core.add_shortcut(self._shortcuts, a, b, inputs, out, self._output_names, parts)
        else:
            call.wait_for(call.libraries)
            executor = EXECUTORS.index(device)
            self._program.locating(_core.run, self._program.handle, call.views(), call.fields, executor, gpu)
        return outputs[0] if len(outputs) == 1 else outputs

    def _tune(self, arguments: dict[str, Any]) -> TuneResult:
        call = self._call(arguments.pop("A"), arguments.pop("B"), (), arguments, needs_data=False)
        device, gpu = _choose_device(call, for_host="cuda")
        if device != "cuda":
            raise Error(f"tune times kernels on a GPU, so device='{device}' will not do")
        result = search(call, gpu)
        for reference in _living.valuerefs():  # a plan knows only the tunings that there were when it was made
            if (operation := reference()) is not None:
                operation._forget_calls()
        _core.forget_xla_calls()
        return result

    def _forget_calls(self) -> None:
        for table in (self._plans, self._shortcuts, self._settled):
            table.clear()

    def _settle(self, call: Call) -> list[tuple[int, Shape]]:
        views = call.views()
        key = tuple((view.name, view.type, view.shape) for view in views)
        settled = self._settled.get(key)
        if max(len(self._settled), len(self._shortcuts)) >= _MOST_CALLS_REMEMBERED:
            self._forget_calls()  # a plan may grow with new sizes too
        if settled is None:
            settled, _ = self._program.locating(_core.settle, self._program.handle, views, call.fields)
            self._settled[key] = settled
        return settled

    def _keeping_plan(self, call: Call) -> "_core.Plan | None":
        """If the call has prepared arrays. It is never forgotten, since a captured graph may read what it keeps."""
        fixed = tuple(view for view in call.views() if self._fixed.get(view.name) == view.data and view.gpu != HOST)
        if not fixed:
            return None
        if fixed not in self._keeping_plans:
            plan = self._program.locating(_core.prepare, _plan(call), fixed, call.gpu, call.library.stream(call.gpu))
            self._keeping_plans.setdefault(fixed, plan)
        return self._keeping_plans[fixed]

    def _plan_for_kernels(self, a: object, b: object, arguments: dict[str, Any]) -> "_core.Plan | None":
        """That of a call which would run kernels at once: no interpreter's, and none that goes into a graph."""
        call = self._call(a, b, (), arguments)
        device, _ = _choose_device(call, for_host="cpu")
        if device == "cpu" or (call.gpu != HOST and _core.is_capturing(call.gpu, call.library.stream(call.gpu))):
            return None
        return _plan(call)

    def _launch(self, call: Call) -> tuple["_core.Plan", WorkspaceAllocator | None]:
        """Returns the plan, and the allocator of its workspace if it needed one."""
        views, library = call.views(), call.library
        key = tuple((view.gpu, view.type, len(view.shape)) for view in views)
        plan = self._keeping_plan(call) or self._plans.get(key) or self._plans.setdefault(key, _plan(call))
        strangers = call.libraries - {library}
        call.wait_for(strangers)
        allocate = library.workspace_allocator(call.gpu)
        workspace_bytes = self._program.locating(
            _core.launch, plan, views, call.gpu, library.stream(call.gpu), allocate
        )
        if strangers or not library.has_streams:
            call.wait_for([library])
        return plan, allocate if workspace_bytes else None


@functools.lru_cache(maxsize=1024)
def described(description: str) -> Operation:
    """The operation for a JSON list of a program's text and its options."""
    text, options = json.loads(description)
    return Operation(program_of(text), merged({"kind": "fprop"} if "kind" in options else {}, options), {})


def _carve_out(state: Any) -> int:
    return state._get_sm_carveout_experimental() or 0


def _choose_device(call: Call, for_host: str) -> tuple[str, int]:
    device, _, number = call.options.get("device", "auto").partition(":")
    if number and call.gpu not in (HOST, int(number)):
        raise Error(f"'A' is on GPU {call.gpu}, but the option 'device' asks for GPU {number}")
    if device == "auto":
        device = for_host if call.gpu == HOST else "cuda"
    return device, int(number) if number else call.gpu


def _plan(call: Call) -> "_core.Plan":
    _, gpu = _choose_device(call, for_host="auto")
    return call.program.locating(_core.plan, call.program.handle, call.planned_views(), call.fields, gpu)


def _create(options: Options, source: Source) -> Operation:
    if isinstance(source, str):
        return Operation(Program(source), options, {})
    text, source_map, defaults, positional = read_function(source)
    operation = Operation(Program(text, source_map), options, defaults, positional)
    for name in ("__name__", "__qualname__", "__module__", "__doc__"):
        setattr(operation, name, getattr(source, name))
    return operation


@overload
def gemm(program: Source, /, **options: Any) -> Operation: ...
@overload
def gemm(**options: Any) -> Callable[[Source], Operation]: ...
def gemm(program: Source | None = None, /, **options: Any) -> Operation | Callable[[Source], Operation]:
    """An `Operation`: a matrix product with the epilogue that a text or a function describes. Also a decorator."""
    create = functools.partial(_create, merged({}, options))
    return create if program is None else create(program)


@overload
def conv(program: Source, /, **options: Any) -> Operation: ...
@overload
def conv(**options: Any) -> Callable[[Source], Operation]: ...
def conv(program: Source | None = None, /, **options: Any) -> Operation | Callable[[Source], Operation]:
    """The same for a convolution, which has further options.

    - `kind`: "fprop" (the default), "dgrad" or "wgrad".
    - `stride`, `dilation`, `padding`: one number, or one for each spatial axis. A pad may be a pair, so `((1, 0), 2)`
      is uneven in height.
    - `groups`, `mode`, `interleave`: as on the command line. Interleaved arrays have their stored shape.
    - `input_shape`, `filter_shape`: the whole shape of dgrad's or wgrad's result, whose first extent may be -1 to
      follow A. By default it is the smallest that fits.
    - `channels`: "last", or "first" for PyTorch's order.
    """
    create = functools.partial(_create, merged({"kind": "fprop"}, options))
    return create if program is None else create(program)
