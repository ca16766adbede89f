"""The extension, from python/extension. A negative GPU means the current context, if one is needed at all."""

from collections.abc import Callable
from typing import Any, NewType, TypeAlias

from ._arrays import Shape, View, WorkspaceAllocator

Program = NewType("Program", object)
Plan = NewType("Plan", object)
_Views: TypeAlias = tuple[View, ...]
_Options: TypeAlias = tuple[Any, ...]
_Named: TypeAlias = dict[str, Any] | None

def version() -> str: ...
def type_from_name(name: str, /) -> int: ...
def list_options() -> list[tuple[str, list[str], int, int]]:
    """The name, choices, numbers and least of each evt_option."""

def encode(name: str, element_type: int, value: float, /) -> bytes: ...
def parse(text: bytes, /) -> Program: ...
def names(program: Program, /) -> tuple[list[tuple[str, int]], int]:
    """Each name with its declared type, or i64 for a seed, and how many of them, at the end, are outputs."""

def roles(program: Program, name: str, /) -> tuple[bool, bool]:
    """evt_program_is_stored and evt_program_types_operand."""

def writes_product(program: Program, /) -> bool: ...
def settle(program: Program, views: _Views, options: _Options, /) -> tuple[list[tuple[int, Shape]], str]:
    """The type and shape of each output, and evt_binding_shape_rules."""

def differentiate(program: Program, views: _Views, options: _Options, names: tuple[str, ...], /) -> str:
    """evt_gradient_text."""

def split(program: Program, views: _Views, options: _Options, axis: int, /) -> list[int]:
    """evt_binding_split."""

def run(program: Program, views: _Views, options: _Options, executor: int, gpu: int, /) -> None: ...
def check(
    program: Program, views: _Views, options: _Options, executor: int, gpu: int, /
) -> tuple[bool, bool, int, int, int, bytes]:
    """The fields of evt_check_result."""

def check_kernel(
    plan: Plan, views: _Views, launch: Callable[[tuple[int, ...]], tuple[Any, ...]], fixed: tuple[str, ...], gpu: int, /
) -> tuple[bool, bool, int, int, int, bytes]:
    """`launch` gets addresses on the host, and gives for each output a view, or None if it was written there."""

def guard_bytes() -> int: ...
def plan(program: Program, views: _Views, options: _Options, gpu: int, /) -> Plan: ...
def prepare(plan: Plan, views: _Views, gpu: int, stream: int, /) -> Plan:
    """evt_plan_prepare_in_place."""

def repacking(plan: Plan, name: str, /) -> tuple[str, int, int] | None:
    """evt_plan_repacking: the layout, and the vector's type and length."""

def repack(layout: str, views: _Views, restores: bool, gpu: int, stream: int, /) -> None:
    """evt_repack, for the original and then the repacked vector."""

def is_capturing(gpu: int, stream: int, /) -> bool: ...
def work(plan: Plan, /) -> tuple[float, int, int, int, str | None, int, int, int, float]:
    """The fields of evt_plan_work."""

def budget() -> tuple[int, int, int, int]:
    """The fields of evt_budget."""

def primitive_cost(name: str, /) -> int: ...
def signature(plan: Plan, /) -> list[tuple[str, int, Shape, Shape]]:
    """The name, type, shape and strides of A, B, the inputs and the outputs."""

def workspace_size(plan: Plan, /) -> int: ...
def compile(plan: Plan, /) -> None: ...
def source(plan: Plan, /) -> str: ...
def explain(plan: Plan, /) -> str: ...
def launch(plan: Plan, views: _Views, gpu: int, stream: int, allocate: WorkspaceAllocator | None, /) -> int:
    """Returns the bytes that it asked of `allocate`."""

def tune(
    program: Program, views: _Views, options: _Options, gpu: int, progress: Callable[[str, int, int], None], /
) -> tuple[float, float, int, int, str, bytes]:
    """The fields of evt_tune_result."""

def wait(gpu: int, stream: int, /) -> None: ...
def read_dlpack(capsule: object, /) -> tuple[int, tuple[int, int], tuple[int, int, int], Shape, Shape | None, bool]:
    """The address, device, type, shape and strides, and whether the memory may be written."""

def xla_handlers() -> dict[str, object]:
    """For each of XLA's platforms, a capsule with the function that runs evtc's custom calls there."""

def forget_xla_calls() -> None:
    """Drops the handlers' plans."""

def enable_shortcuts(
    exchange: object,
    tensor_type: type,
    parameter_type: type,
    requires_grad: object,
    is_neg_of_any_tensor: Callable[[], bool],
    is_grad_enabled: Callable[[], bool],
    count_dispatch_modes: Callable[[], int],
    increment_version: Callable[[Any], None],
    forward_ad: dict[str, Any],
    /,
) -> None: ...
def add_shortcut(
    table: dict[int, object],
    a: object,
    b: object,
    inputs: _Named,
    out: _Named,
    output_names: tuple[str, ...],
    parts: tuple[Plan, _Views, int, tuple[int, ...], tuple[Callable[[], Any] | None, ...], WorkspaceAllocator | None],
    /,
) -> None:
    """`parts` are the plan, views, GPU, each view's place in the call or -1, and the allocators."""

def take_shortcut(
    table: dict[int, object], a: object, b: object, inputs: _Named, out: object, output_names: tuple[str, ...], /
) -> Any:
    """The call's result, or None if the table has no shortcut for it."""
