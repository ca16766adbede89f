"""evtc.h through ctypes."""

import ctypes
import re
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

# The enumerations, each in the header's order.
STATUSES = ("ok", "source", "argument", "memory", "unavailable", "device", "internal")
TYPES = ("unset", "f32", "tf32", "f16", "bf16", "e4m3", "e5m2", "i32", "i8", "u8", "i4", "bool", "i64")
FORMATS = ("cuda", "ptx", "cubin", "ir", "dot")
CONV_KINDS = ("none", "fprop", "dgrad", "wgrad")
CONV_MODES = ("correlation", "convolution")
OPTION_CHOICES = {
    "tuning": ("on", "off"),
    "math": ("fast", "precise"),
    "fuse": ("all", "none"),
    "schedule": ("auto", "cooperative", "pingpong"),
    "split_k_mode": ("auto", "serial", "parallel"),
}
HOST, DEVICE = 0, 1
MAX_RANK = 8


class Error(Exception):
    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status


class ErrorRecord(ctypes.Structure):
    _fields_ = (("status", c_int32), ("line", c_int32), ("column", c_int32), ("message", c_char * 2036))


class Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("data", c_void_p),
        ("memory", c_int32),
        ("type", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
    )

    @classmethod
    def describe(cls, name: str, type_name: str, shape: Sequence[int], strides: Sequence[int]) -> "Tensor":
        return cls(name.encode(), None, DEVICE, TYPES.index(type_name), len(shape), tuple(shape), tuple(strides))

    @property
    def label(self) -> str:
        return str(self.name.decode())

    @property
    def type_name(self) -> str:
        return TYPES[int(self.type)]

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(self.shape[: self.rank])

    @property
    def steps(self) -> tuple[int, ...]:
        return tuple(self.strides[: self.rank])

    def at(self, address: int, memory: int) -> "Tensor":
        return Tensor(self.name, address, memory, self.type, self.rank, self.shape, self.strides)


class NamedType(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("type", c_int32))


class ConvolutionOptions(ctypes.Structure):
    _fields_ = (
        ("kind", c_int32),
        ("mode", c_int32),
        ("groups", c_int32),
        ("interleave", c_int32),
        ("pad_before", c_int32 * 3),
        ("pad_after", c_int32 * 3),
        ("stride", c_int32 * 3),
        ("dilation", c_int32 * 3),
        ("extents", c_int64 * 3),
    )


class Options(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("types", POINTER(NamedType)),
        ("type_count", c_size_t),
        ("dtype", c_int32),
        ("arch", c_int32),
        ("math", c_int32),
        ("fuse", c_int32),
        ("tile", c_int32 * 3),
        ("stages", c_int32),
        ("schedule", c_int32),
        ("cluster", c_int32),
        ("split_k", c_int32),
        ("split_k_mode", c_int32),
        ("alignment", c_int32),
        ("tuning", c_int32),
        ("convolution", ConvolutionOptions),
        ("spare_processors", c_int32),
        ("reserved", c_int32),
        ("mainloop", c_char_p),
        ("prepared", POINTER(c_char_p)),
        ("prepared_count", c_size_t),
    )


class Library:
    def __init__(self, path: Path) -> None:
        self.functions = ctypes.CDLL(str(path.resolve()))
        self.functions.evt_plan_signature.restype = POINTER(Tensor)

    def call(self, name: str, *arguments: object) -> None:
        """Calls a function whose last parameter is the error. Other threads run meanwhile."""
        error = ErrorRecord()
        status = self.functions[name](*arguments, byref(error))
        if status:
            raise Error(STATUSES[status], error.message.decode(errors="replace"))


def tensor_array(tensors: Sequence[Tensor]) -> tuple[Any, c_size_t]:
    return (Tensor * len(tensors))(*tensors), c_size_t(len(tensors))


class Plan:
    """Lives as long as the process."""

    def __init__(self, library: Library, name: str, text: bytes, tensors: Sequence[Tensor], options: Options) -> None:
        self.library = library
        self.handle = c_void_p()
        program = c_void_p()
        library.call("evt_program_parse", name.encode(), text, c_size_t(len(text)), byref(program))
        try:
            library.call("evt_plan_create", program, *tensor_array(tensors), byref(options), byref(self.handle))
        finally:
            library.functions.evt_program_free(program)

        count, output_count = c_size_t(), c_size_t()
        signature = library.functions.evt_plan_signature(self.handle, byref(count), byref(output_count))
        first_output = count.value - output_count.value
        self.inputs: list[Tensor] = [signature[i] for i in range(first_output)]
        self.outputs: list[Tensor] = [signature[i] for i in range(first_output, count.value)]

    def code(self, format_name: str) -> bytes:
        data, size = c_void_p(), c_size_t()
        self.library.call("evt_plan_code", self.handle, FORMATS.index(format_name), byref(data), byref(size))
        return ctypes.string_at(data, size.value)

    def configuration(self) -> str:
        """As options of the evtc command. Compiles the plan."""
        text = c_char_p()
        self.library.call("evt_plan_explain", self.handle, byref(text))
        found = re.search(rb"^  (--(?:mainloop|tile) .*)", text.value or b"", re.MULTILINE)
        return found[1].decode() if found else ""

    def workspace_size(self) -> int:
        size = c_size_t()
        self.library.call("evt_plan_workspace_size", self.handle, None, c_size_t(0), byref(size))
        return size.value

    def launch(self, tensors: Sequence[Tensor], workspace: int, workspace_size: int, stream: int) -> None:
        placement = c_void_p(workspace), c_size_t(workspace_size), c_void_p(stream)
        self.library.call("evt_launch", self.handle, *tensor_array(tensors), *placement)

    def interpret(self, tensors: Sequence[Tensor]) -> None:
        self.library.call("evt_interpret", self.handle, *tensor_array(tensors))
