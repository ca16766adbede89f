"""The primitive as a custom call, for extension/xla.c. Its attributes are "program", and "call", which has these lines:

array NAME TYPE BUFFER [EXTENT STRIDE]...    buffers are counted through the operands and then the results
number NAME TYPE BITS
executor N, dtype TYPE, arch N, type TYPE NAME, option NAME VALUE, convolution N..., repacked LAYOUT...
"""

import math
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

from .._arrays import Shape, View
from .._call import Channels, element_type_of
from .._error import Error
from .._names import TYPE_NAMES
from .._operation import EXECUTORS
from .primitive import Site

TARGET = "evtc"


class _Buffer(NamedTuple):
    array: Any  # with the shape and dtype that the caller sees
    order: Shape  # of those axes in memory, outermost first
    value: Any  # the operand that holds it; None for a result
    layout: Shape  # of that value's own axes, innermost first


def _buffer(channels: Channels, array: Any, value: Any = None, may_be_transposed: bool = False) -> _Buffer:
    """XLA would copy a transpose, so the original takes its place. Channels are always stored last."""
    order = channels.for_program(tuple(range(array.ndim)))
    if (
        may_be_transposed
        and not channels.moves(array.ndim)
        and getattr(value.owner, "name", "") == "stablehlo.transpose"
    ):
        permutation = list(value.owner.attributes["permutation"])
        return _Buffer(array, tuple(map(permutation.index, order)), value.owner.operands[0], order[::-1])
    return _Buffer(array, order, value, order[::-1])


def _array_line(name: str, place: int, buffer: _Buffer, channels: Channels) -> str:
    array, order = buffer.array, buffer.order

    def stride(axis: int) -> int:
        return math.prod(array.shape[inner] for inner in order[order.index(axis) + 1 :])

    sizes = (f" {array.shape[axis]} {stride(axis)}" for axis in channels.for_program(tuple(range(array.ndim))))
    return f"array {name} {TYPE_NAMES[element_type_of(name, array.dtype.name)]} {place}{''.join(sizes)}"


def _number_line(view: View) -> str:
    assert isinstance(view.data, bytes)
    return f"number {view.name} {TYPE_NAMES[view.type]} {int.from_bytes(view.data, sys.byteorder, signed=True)}"


def _option_lines(device: str, fields: tuple[Any, ...]) -> Iterator[str]:
    types, dtype, arch, settings, convolution, repacked = fields
    if device not in ("auto", *EXECUTORS):
        raise Error(f"XLA chooses the GPU, so device='{device}' will not do: place the arrays with jax.device_put")
    if device != "auto":
        yield f"executor {EXECUTORS.index(device)}"
    if dtype:
        yield f"dtype {TYPE_NAMES[dtype]}"
    if arch:
        yield f"arch {arch}"
    yield from (f"type {TYPE_NAMES[kind]} {name}" for name, kind in types)
    yield from (f"option {name} {value}" for name, value in settings)
    if convolution:
        numbers = (number for field in convolution for number in (field if isinstance(field, tuple) else [field]))
        yield f"convolution {' '.join(map(str, numbers))}"
    if repacked:
        yield f"repacked {repacked}"


def lower(context: Any, *values: Any, site: Site) -> Any:
    program, names, example = site.operation._program, site.array_names, site.example(context.avals_in)
    operands = [
        _buffer(example.channels, array, value, name not in program.stored)
        for name, array, value in zip(names, context.avals_in, values, strict=True)
    ]
    results = [_buffer(example.channels, array) for array in context.avals_out]
    buffers, views = (*operands, *results), {view.name: view for view in example.views}
    ports = (*names, *program.outputs.values())
    places = {name: place for place, name in enumerate(ports)}  # of a stored output, the result's
    lines = [
        _array_line(name, places[name], buffers[places[name]], example.channels)
        if name in places
        else _number_line(views[name])
        for name in (*program.inputs, *program.outputs.values())
    ]
    lines += _option_lines(site.operation._options.get("device", "auto"), example.fields)
    rule = jax.ffi.ffi_lowering(
        TARGET,
        operand_layouts=[buffer.layout for buffer in operands],
        result_layouts=[buffer.layout for buffer in results],
        operand_output_aliases={names.index(name): places[name] - len(operands) for name in program.stored},
    )
    return rule(context, *(buffer.value for buffer in operands), program=program.text, call="\n".join(lines))
