"""What evtc needs of each array library. None is imported here until one of its arrays has been seen."""

import contextlib
import functools
import importlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _core
from ._error import Error
from ._names import PAIRED_DTYPE

HOST = -1  # in place of a GPU's number
MOST_AXES = 8  # EVT_MAX_RANK

STAGED_ALIGNMENT = 256

_DLPACK_DEVICES_OF_HOST = (1, 3)  # plain and pinned
_DLPACK_DEVICES_OF_GPU = (2, 13)  # plain and managed
_DLPACK_DTYPES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool"}
_DLPACK_DTYPES |= {10: "float8_e4m3fn", 12: "float8_e5m2", 14: "float8_e8m0fnu", 17: "float4_e2m1fn"}

Shape = tuple[int, ...]
WorkspaceAllocator = Callable[[int], tuple[object, int]]  # from a size to an owner and an address


class View(NamedTuple):
    """An evt_tensor."""

    name: str
    data: int | bytes  # an address, or a scalar itself
    gpu: int
    type: int
    shape: Shape
    strides: Shape


class Memory(NamedTuple):
    """An array, as its library describes it."""

    owner: object  # keeps the address valid
    address: int
    gpu: int
    dtype: str
    shape: Shape
    strides: Shape  # in elements
    is_writable: bool = True


class Staged(NamedTuple):
    """An array that was made from some bytes."""

    array: Any
    read_back: Callable[[], object] | None = None  # updates those bytes, unless the array cannot change


def aligning_skew(memory: Memory, start: int, address: int) -> int:
    """Where to put bytes in a buffer at `address`, so that byte `start` of them is aligned as `memory` is."""
    return (memory.address - start - address) % STAGED_ALIGNMENT


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _numpy_dtype(name: str) -> Any:
    numpy = importlib.import_module("numpy")
    if name == PAIRED_DTYPE:
        raise Error("an output is e2m1, which only PyTorch stores two to a byte: ask for another type")
    if not name.startswith(("bfloat", "float8")):
        return numpy.dtype(name)
    try:
        return numpy.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    except ImportError:
        raise Error(f"NumPy has {name} only with the package ml_dtypes: install it, or ask for another type") from None


def _empty_in_order(empty: Any, shape: Shape, dtype: str, channels_last: bool) -> Any:
    if not channels_last:
        return empty(shape, _numpy_dtype(dtype))
    last = len(shape) - 1
    return empty((shape[0], *shape[2:], shape[1]), _numpy_dtype(dtype)).transpose(0, last, *range(1, last))


class Library:
    """Any library that speaks DLPack. Its streams are unknown, so evtc uses the default one and waits for it."""

    has_streams = False
    defaults_to_f64 = True  # so that an f64 array need not mean that f64 is wanted

    def describe(self, name: str, array: Any) -> Memory:
        try:
            try:
                capsule = array.__dlpack__(max_version=(1, 1))
            except TypeError:
                capsule = array.__dlpack__()
            address, (device, number), (code, bits, lanes), shape, strides, is_writable = _core.read_dlpack(capsule)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise Error(f"'{name}' cannot be read through DLPack: {error}") from error
        if device not in _DLPACK_DEVICES_OF_HOST + _DLPACK_DEVICES_OF_GPU:
            raise Error(f"'{name}' is on neither the host nor a CUDA GPU")
        dtype = _DLPACK_DTYPES.get(code, f"DLPack's type {code}").format(bits) + (f"_x{lanes}" if lanes > 1 else "")
        gpu = number if device in _DLPACK_DEVICES_OF_GPU else HOST
        return Memory(capsule, address, gpu, dtype, shape, strides or dense_strides(shape), is_writable)

    def outline(self, name: str, array: Any) -> Memory:
        """For planning, which needs no data."""
        return self.describe(name, array)

    def copy(self, array: Any) -> Any:
        """With memory of its own, and its axes in the same order there."""
        if not hasattr(array, "__array_namespace__"):
            return importlib.import_module("numpy").from_dlpack(array).copy(order="K")
        return array.__array_namespace__().asarray(array, copy=True)

    def lasting(self, make: Callable[[], Any]) -> Any:
        """Makes an array that will be read by many calls, and never change."""
        return make()

    def as_f32(self, array: Any) -> Any:
        if not hasattr(array, "__array_namespace__"):
            return importlib.import_module("numpy").from_dlpack(array).astype("float32")
        namespace = array.__array_namespace__()
        return namespace.astype(array, namespace.float32)

    def allocator(self, like: Any, shape: Shape, dtype: str, channels_last: bool) -> Callable[[], Any]:
        """What makes an output on the device of `like`. With `channels_last`, axis 1 should be innermost."""
        if hasattr(like, "__array_namespace__"):
            namespace = like.__array_namespace__()
            return functools.partial(namespace.empty, shape, dtype=getattr(namespace, dtype), device=like.device)
        if like.__dlpack_device__()[0] not in _DLPACK_DEVICES_OF_HOST:
            raise Error(f"evtc cannot make a {type(like).__name__} on a GPU: give every output in 'out'")
        return NumPy().allocator(like, shape, dtype, channels_last)

    def stage(self, like: Any, memory: Memory, contents: memoryview, start: int) -> Staged:
        """An array like `memory`, which is of `like`, in a copy of `contents`. Its first element is at byte `start`."""
        staged = NumPy().stage(like, memory, contents, start)
        if not hasattr(like, "__array_namespace__"):
            return staged
        return Staged(like.__array_namespace__().asarray(staged.array.copy(order="K"), device=like.device))

    def summing_in_f32(self) -> contextlib.AbstractContextManager[None]:
        """While it lasts, the library's own products keep no partial sum in 16 bits."""
        return contextlib.nullcontext()

    def stream(self, gpu: int) -> int:
        return 0

    def workspace_allocator(self, gpu: int) -> WorkspaceAllocator | None:
        return None

    def will_write(self, array: Any) -> None:
        """Called for each array of `out`."""


def _strides_in_elements(name: str, array: Any) -> Shape:
    if any(stride % array.itemsize and extent > 1 for extent, stride in zip(array.shape, array.strides, strict=True)):
        raise Error(f"the strides of '{name}' are not multiples of its element's size; copy it")
    return tuple(stride // array.itemsize for stride in array.strides)


class NumPy(Library):
    """Not through DLPack, by which NumPy will not export the types of ml_dtypes."""

    def describe(self, name: str, array: Any) -> Memory:
        if hasattr(array, "mask") and isinstance(array, importlib.import_module("numpy.ma").MaskedArray):
            raise Error(f"'{name}' is a masked array, and evtc would ignore its mask: pass {name}.filled(VALUE)")
        if not (array.dtype.isnative and array.flags.aligned):
            array = array.astype(array.dtype.newbyteorder("="))
            array.flags.writeable = False
        strides = _strides_in_elements(name, array)
        return Memory(array, array.ctypes.data, HOST, array.dtype.name, array.shape, strides, array.flags.writeable)

    def copy(self, array: Any) -> Any:
        return array.copy(order="K")

    def as_f32(self, array: Any) -> Any:
        with importlib.import_module("numpy").errstate(over="raise"):
            return array.astype("float32")

    def allocator(self, like: Any, shape: Shape, dtype: str, channels_last: bool) -> Callable[[], Any]:
        return functools.partial(_empty_in_order, importlib.import_module("numpy").empty, shape, dtype, channels_last)

    def stage(self, like: Any, memory: Memory, contents: memoryview, start: int) -> Staged:
        numpy, dtype = importlib.import_module("numpy"), _numpy_dtype(memory.dtype)
        room = numpy.empty(len(contents) + STAGED_ALIGNMENT, "uint8")
        copy = room[aligning_skew(memory, start, room.ctypes.data) :][: len(contents)]
        copy[:] = contents
        array = numpy.ndarray(memory.shape, dtype, copy, start, [stride * dtype.itemsize for stride in memory.strides])
        return Staged(array, lambda: numpy.copyto(numpy.asarray(contents), copy))


class CuPy(Library):
    has_streams = True

    def __init__(self) -> None:
        self._cupy = importlib.import_module("cupy")

    def describe(self, name: str, array: Any) -> Memory:
        strides = _strides_in_elements(name, array)
        return Memory(array, array.data.ptr, array.device.id, array.dtype.name, array.shape, strides)

    def copy(self, array: Any) -> Any:
        with array.device:
            return array.copy(order="K")

    def as_f32(self, array: Any) -> Any:
        with array.device:
            return array.astype("float32")

    def allocator(self, like: Any, shape: Shape, dtype: str, channels_last: bool) -> Callable[[], Any]:
        def allocate() -> Any:
            with like.device:
                return _empty_in_order(self._cupy.empty, shape, dtype, channels_last)

        return allocate

    def stage(self, like: Any, memory: Memory, contents: memoryview, start: int) -> Staged:
        host, dtype = importlib.import_module("numpy").asarray(contents), _numpy_dtype(memory.dtype)
        with like.device:
            room = self._cupy.empty(len(contents) + STAGED_ALIGNMENT, "uint8")
            copy = room[aligning_skew(memory, start, room.data.ptr) :][: len(contents)]
            copy.set(host)
        strides = [stride * dtype.itemsize for stride in memory.strides]
        return Staged(self._cupy.ndarray(memory.shape, dtype, copy.data + start, strides), lambda: copy.get(out=host))

    def stream(self, gpu: int) -> int:
        return int(self._cupy.cuda.get_current_stream(gpu).ptr)

    def workspace_allocator(self, gpu: int) -> WorkspaceAllocator:
        def allocate(size: int) -> tuple[object, int]:
            with self._cupy.cuda.Device(gpu):
                memory = self._cupy.cuda.alloc(size)
            return memory, memory.ptr

        return allocate


class Jax(Library):
    """For calls outside XLA. An output is a new buffer, which evtc fills before anything else sees it."""

    def __init__(self) -> None:
        self._jax = importlib.import_module("jax")

    def _has_values(self, array: Any) -> bool:
        return not isinstance(array, self._jax.core.Tracer | self._jax.ShapeDtypeStruct)

    def is_at_hand(self, array: Any) -> bool:
        """Whether its values lie on one device, and JAX is not tracing: then even device_put gives a tracer."""
        return self._has_values(array) and len(array.devices()) == 1 and self._has_values(self._jax.device_put(array))

    def describe(self, name: str, array: Any) -> Memory:
        if not self._has_values(array):
            raise Error(f"'{name}' is being traced by JAX or is only a shape, and this needs its values")
        return super().describe(name, array.block_until_ready())._replace(is_writable=False)

    def outline(self, name: str, array: Any) -> Memory:
        if self._has_values(array) and len(array.devices()) == 1:
            return self.describe(name, array)
        address = id(array) << 8  # is only compared
        return Memory(array, address, HOST, array.dtype.name, array.shape, dense_strides(array.shape))

    def as_f32(self, array: Any) -> Any:
        return array.astype("float32")

    def output_dtype(self, dtype: str) -> Any:
        if dtype == "int64" and not self._jax.config.jax_enable_x64:
            raise Error("an output is i64, which JAX has only with jax_enable_x64: set that, or ask for another type")
        return _numpy_dtype(dtype)

    def allocator(self, like: Any, shape: Shape, dtype: str, channels_last: bool) -> Callable[[], Any]:
        element = self.output_dtype(dtype)

        def allocate() -> Any:
            zeros = self._jax.numpy.zeros(shape, element, device=like.device)
            return zeros if shape else zeros.copy()  # JAX may share a scalar's buffer

        return allocate
