"""Verdicts, and the checker's calls of someone else's kernel."""

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import _core
from ._arrays import HOST, Staged, View
from ._call import Call
from ._error import Error
from ._libraries import library_of
from ._names import item_bytes


@dataclass(frozen=True)
class CheckResult:
    """True if every element lay within its bound, and that proved something. Printing it gives the report."""

    ok: bool
    proved_little: bool
    count: int
    wrong: int
    unchecked: int
    report: str
    device: str

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return (
            f"{self.report}{'ok' if self.ok else 'INCONCLUSIVE' if self.proved_little else 'FAILED'} on {self.device}"
        )


def result_of(verdict: tuple[bool, bool, int, int, int, bytes], device: str) -> CheckResult:
    return CheckResult(*verdict[:-1], verdict[-1].decode(errors="replace"), device)


class Fixed(NamedTuple):
    """See evtc.testing.fixed."""

    array: Any


def _unfixed(value: Any) -> Any:
    return value.array if isinstance(value, Fixed) else value


class _Launcher:
    """Calls a kernel on arrays of the caller's library that hold the checker's bytes, guards and all.

    The library owns them, since a kernel may keep what it is given. `given` has the caller's own, and `invoke`
    takes the new ones, both by the signature's names.
    """

    def __init__(self, call: Call, given: Mapping[str, Any], invoke: Callable[[dict[str, Any]], Any]) -> None:
        self._call, self._given, self._invoke = call, given, invoke
        self._results: list[object] = []  # the checker reads these after the call has returned

    def __call__(self, addresses: tuple[int, ...]) -> tuple[View | None, ...]:
        call, outputs = self._call, self._call.program.outputs
        passed = {outputs[name] for name in call.out}
        by_address: dict[int, Staged] = {}  # an output may be in an input's place
        staged: dict[str, Staged] = {}
        for view, address in zip(call.views(), addresses, strict=True):
            is_by_value = not view.shape and view.gpu == HOST
            if view.name in passed or not (view.name in outputs.values() or is_by_value):
                staged[view.name] = by_address.get(address) or by_address.setdefault(
                    address, self._stage(view.name, address)
                )
        with call.library.summing_in_f32():
            returned = self._invoke({name: each.array for name, each in staged.items()})
        for each in by_address.values():
            if each.read_back:
                each.read_back()
        written = [name for name, port in outputs.items() if port in staged and staged[port].read_back]
        results = self._by_name(returned, written)
        self._results.clear()
        return tuple(None if name in written else self._view(outputs[name], results.get(name)) for name in outputs)

    def _stage(self, name: str, address: int) -> Staged:
        library, memory = self._call.arrays[name]
        item, guard = item_bytes(memory.dtype), _core.guard_bytes()
        reaches = [(extent - 1) * stride * item for extent, stride in zip(memory.shape, memory.strides, strict=True)]
        before, after = sum(max(-reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + item
        start, size = (guard, 2 * guard) if 0 in memory.shape else (guard + before, 2 * guard + before + after)
        contents = memoryview((ctypes.c_uint8 * size).from_address(address - start)).cast("B")
        return library.stage(self._given[name], memory, contents, start)

    def _by_name(self, returned: Any, written: list[str]) -> Mapping[str, Any]:
        names = list(self._call.program.outputs)
        missing = [name for name in names if name not in written]
        if not missing or isinstance(returned, Mapping):
            return returned if missing else {}
        arrays = returned if isinstance(returned, (tuple, list)) else () if returned is None else (returned,)
        if len(arrays) not in (len(names), len(missing)):
            raise Error(f"the kernel must return {', '.join(missing)}, but it returned {len(arrays) or 'no'} value(s)")
        return dict(zip(names if len(arrays) == len(names) else missing, arrays, strict=True))

    def _view(self, name: str, array: Any) -> View:
        library = library_of(array)
        if library is None:
            raise Error(f"the kernel's '{name}' must be an array, not {type(array).__name__}")
        memory = library.describe(name, array)
        if memory.dtype == "float64" and library.defaults_to_f64:
            memory = library.describe(name, library.as_f32(array))
        if memory.gpu not in (HOST, self._call.gpu):
            raise Error(f"the kernel's '{name}' is on GPU {memory.gpu}, and 'A' is not")
        if memory.gpu != HOST:
            self._call.wait_for([library])
        self._results.append(memory.owner)
        return self._call.view_of(name, memory)


def _shaped_like(out: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(out, Mapping):
        return arrays
    if isinstance(out, (list, tuple)):
        return list(arrays.values()) if isinstance(out, list) else tuple(arrays.values())
    return next(iter(arrays.values()))


def check_kernel(
    operation: Any, fn: Callable[..., Any], operands: tuple[Any, ...], named: dict[str, Any]
) -> CheckResult:
    if not callable(fn):
        raise Error(f"check_kernel takes the kernel first, and then its arguments; not a {type(fn).__name__}")
    values, arguments = [*map(_unfixed, operands)], {name: _unfixed(value) for name, value in named.items()}
    values += [arguments.pop(name, None) for name in ("A", "B")[len(values) :]]
    call = operation._call(values[0], values[1], tuple(values[2:]), arguments)
    call.create_outputs(operation._settle(call))
    program, by_position = call.program, ("A", "B", *operation._positional)[: len(operands)]
    inputs = {**dict(zip(by_position, operands, strict=True)), **named}
    out = operation._name_outputs(inputs.pop("out", None))
    given = {name: _unfixed(value) for name, value in (operation._defaults | inputs).items()}

    def invoke(staged: dict[str, Any]) -> Any:
        keywords = {name: staged.get(name, given[name]) for name in inputs}
        if out:
            keywords["out"] = _shaped_like(named["out"], {name: staged[program.outputs[name]] for name in out})
        leading = [keywords.pop(name) for name in by_position]
        return fn(*leading, **keywords)

    fixed = tuple(name for name in given if name not in inputs or isinstance(inputs[name], Fixed))
    launcher = _Launcher(call, given | {program.outputs[name]: array for name, array in out.items()}, invoke)
    plan = program.locating(_core.plan, program.handle, call.planned_views(), call.fields, call.gpu)
    call.wait_for(call.libraries)
    verdict = _core.check_kernel(plan, call.views(), launcher, fixed, call.gpu)
    return result_of(verdict, "cpu" if call.gpu == HOST else "cuda")
