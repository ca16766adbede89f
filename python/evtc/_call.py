"""One call's arguments, checked and described for the extension."""

import difflib
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

from . import _core
from ._arrays import HOST, Library, Memory, Shape, View
from ._error import Error
from ._libraries import library_of
from ._names import PAIRED_DTYPE, TYPE_OF_DTYPE, dtype_of, type_of
from ._options import Options, fields
from ._program import Program

Item = TypeVar("Item")
SMALL_INTEGERS = 1 << 24  # f32 tells each one below this from all other integers


def refuse_unknown(role: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            nearest = difflib.get_close_matches(str(name), known, n=1)
            hint = f"did you mean '{nearest[0]}'?" if nearest else f"it has {', '.join(known)}"
            raise Error(f"the program has no {role} named '{name}'; {hint}")


def check_names(program: Program, inputs: Mapping[str, object], out: Iterable[str]) -> None:
    """`inputs` includes the stored outputs."""
    refuse_unknown("input", inputs, program.arguments)
    refuse_unknown("output", out, program.outputs)
    for name in program.inputs:
        if inputs.get(name) is None:
            raise Error(f"the argument '{name}' is missing")
    for name in program.stored:
        if inputs.get(name) is None:
            raise Error(f"'{name}' is written only in part, so the call must bring it: pass {name}=ARRAY")


def asked_type(program: Program, options: Options, name: str) -> int:
    """By the program, else by an option; or 0."""
    by_option = options.get("types", {}).get(name) or (options.get("dtype", "") if name in ("A", "B") else "")
    return program.declared_types[name] or type_of(by_option)


def autocast_inputs(program: Program, options: Options) -> list[str]:
    """Those that autocast may cast: the operands, or the inputs that make them up, unless a type was asked for."""
    names = program.multiplied if program.writes_product else ("A", "B")
    if asked_type(program, options, "A") or asked_type(program, options, "B"):  # the rest must match it
        names = tuple(name for name in names if name in ("A", "B"))
    return [name for name in names if not asked_type(program, options, name)]


def has_i64(program: Program, inputs: Mapping[str, Any]) -> bool:
    arrays = (inputs[name] for name in program.inputs if not is_number(inputs[name]))
    return any(str(getattr(array, "dtype", "")).removeprefix("torch.") == "int64" for array in arrays)


def is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def number_view(program: Program, options: Options, name: str, value: Any, meets_i64: bool) -> View:
    """An integer is an f32 like any other number, unless that would lose some of it or of an i64 beside it."""
    number = int(value) if is_integer(value) else float(value)
    is_whole = isinstance(number, int) and (meets_i64 or abs(number) >= SMALL_INTEGERS)
    element_type = asked_type(program, options, name) or type_of("i64" if is_whole else "f32")
    try:
        return View(name, _core.encode(name, element_type, number), HOST, element_type, (), ())
    except OverflowError:
        raise Error(f"'{name}' is too large for any type") from None


def element_type_of(name: str, dtype: str) -> int:
    if dtype not in TYPE_OF_DTYPE:
        raise Error(f"'{name}' is {dtype}; evtc takes {', '.join(TYPE_OF_DTYPE)}")
    return TYPE_OF_DTYPE[dtype]


def in_elements(name: str, dtype: str, shape: Shape, strides: Shape) -> tuple[Shape, Shape]:
    """An array's shape and strides. Pairs lie along its last axis of stride 1, as PyTorch's own products take them."""
    if dtype != PAIRED_DTYPE:
        return shape, strides
    along = next((axis for axis in reversed(range(len(shape))) if strides[axis] == 1), None)
    if along is None:
        raise Error(f"'{name}' is {dtype}, so it needs a dimension of stride 1, along which its pairs lie")
    extents = tuple(2 * extent if axis == along else extent for axis, extent in enumerate(shape))
    return extents, tuple(1 if axis == along else 2 * stride for axis, stride in enumerate(strides))


def in_items(name: str, dtype: str, shape: Shape) -> Shape:
    """The shape of a new array for an output."""
    if dtype != PAIRED_DTYPE:
        return shape
    if not shape or shape[-1] % 2:
        raise Error(f"'{name}' is e2m1, two to a byte, so its last extent must be even; its shape is {shape}")
    return (*shape[:-1], shape[-1] // 2)


def require_f32_asked(program: Program, options: Options, name: str) -> None:
    if asked_type(program, options, name) not in (type_of("f32"), type_of("tf32")):
        raise Error(
            f"'{name}' is float64, and evtc computes in f32: convert it, or allow that with types={{'{name}': 'f32'}}"
        )


class Channels:
    """Between the caller's order of axes and the program's, in which channels are last."""

    def __init__(self, options: Options, rank: int) -> None:
        self._rank = rank if options.get("channels") == "first" and rank > 2 else None

    def moves(self, rank: int) -> bool:
        return rank == self._rank

    def for_program(self, items: tuple[Item, ...]) -> tuple[Item, ...]:
        return (items[0], *items[2:], items[1]) if self.moves(len(items)) else items

    def for_caller(self, items: tuple[Item, ...]) -> tuple[Item, ...]:
        return (items[0], items[-1], *items[1:-1]) if self.moves(len(items)) else items

    def check_input(self, name: str, rank: int) -> None:
        if self._rank and rank not in (0, 1, self._rank):
            raise Error(f"with channels='first', '{name}' must have rank 0, 1 or {self._rank}, not {rank}")


def is_number(value: Any) -> bool:
    if isinstance(value, numbers.Real):
        return True
    # NumPy's bool and the scalars of ml_dtypes are no numbers.Real.
    is_numpy_scalar = any(base.__name__ == "generic" for base in type(value).__mro__)
    return is_numpy_scalar and isinstance(value.item(), numbers.Real)


def _place(gpu: int) -> str:
    return "the host" if gpu == HOST else f"GPU {gpu}"


class Call:
    def __init__(
        self, program: Program, options: Options, inputs: dict[str, Any], out: dict[str, Any], needs_data: bool = True
    ) -> None:
        check_names(program, inputs, out)
        self.program, self.options = program, options
        self.out = out | {name: inputs[name] for name in program.stored}
        self.libraries: set[Library] = set()  # of the arrays on the GPU
        self.has_copies = False
        self._needs_data, self._meets_i64 = needs_data, has_i64(program, inputs)
        self.arrays: dict[str, tuple[Library, Memory]] = {}  # by the signature's names; they keep the addresses valid
        self._like = inputs["A"]
        self.library, first = self._describe("A", self._like)
        self.gpu = first.gpu
        self._channels = Channels(options, len(first.shape))
        self._inputs = tuple(self._input(name, inputs[name]) for name in program.inputs)
        self._outputs = {name: self._given_output(name, array) for name, array in self.out.items()}
        self.fields = fields(options, self._inputs[0].shape, self._inputs[1].shape)
        self.allocators: dict[str, Callable[[], Any]] = {}

    def _describe(self, name: str, array: object) -> tuple[Library, Memory]:
        library = library_of(array)
        if library is None:
            raise Error(f"'{name}' must be an array with DLPack, not {type(array).__name__}")
        return library, (library.describe if self._needs_data else library.outline)(name, array)

    def _view(self, name: str, library: Library, memory: Memory) -> View:
        self.arrays[name] = library, memory
        if memory.gpu != HOST:
            self.libraries.add(library)
        return self.view_of(name, memory)

    def view_of(self, name: str, memory: Memory) -> View:
        shape, strides = map(self._channels.for_program, (memory.shape, memory.strides))
        shape, strides = in_elements(name, memory.dtype, shape, strides)
        return View(name, memory.address, memory.gpu, element_type_of(name, memory.dtype), shape, strides)

    def _require_same_device(self, name: str, memory: Memory) -> None:
        if memory.gpu != self.gpu:
            raise Error(f"'{name}' is on {_place(memory.gpu)}, but 'A' is on {_place(self.gpu)}")

    def _input(self, name: str, value: object) -> View:
        if name != "B" and is_number(value):
            return number_view(self.program, self.options, name, value, self._meets_i64)
        library, memory = self._describe(name, value)
        if memory.shape or memory.gpu != HOST:  # a host scalar goes by value
            self._require_same_device(name, memory)
        self._channels.check_input(name, len(memory.shape))
        if memory.dtype == "float64":
            memory = self._narrowed(name, library, value)
        self.has_copies |= memory.owner is not value
        return self._view(name, library, memory)

    def _narrowed(self, name: str, library: Library, array: object) -> Memory:
        if not library.defaults_to_f64:
            require_f32_asked(self.program, self.options, name)
        try:
            return self._describe(name, library.as_f32(array))[1]
        except FloatingPointError:
            raise Error(f"'{name}' is float64, and holds a number that is too large for f32") from None

    def _given_output(self, name: str, array: object) -> View:
        library, memory = self._describe(name, array)
        self._require_same_device(name, memory)
        return self._view(self.program.outputs[name], library, memory)

    def will_write(self) -> None:
        for name in self.out:
            if not self.arrays[self.program.outputs[name]][1].is_writable:
                raise Error(
                    f"the output '{name}' is an array that cannot be written: it is read-only, or could only be copied"
                )
        for array in self.out.values():
            (library_of(array) or self.library).will_write(array)

    def views(self) -> tuple[View, ...]:
        """In the signature's order, less the outputs that do not exist yet."""
        return (*self._inputs, *(self._outputs[name] for name in self.program.outputs if name in self._outputs))

    def planned_views(self) -> tuple[View, ...]:
        """As they would be on a GPU. Only inputs of rank 0 can stay on the host."""
        by_value = [view.name for view in self._inputs if not view.shape]
        return tuple(view if view.name in by_value else view._replace(gpu=max(view.gpu, 0)) for view in self.views())

    def create_outputs(self, settled: list[tuple[int, Shape]]) -> tuple[Any, ...]:
        """Allocates those that `out` lacks, and returns them all."""
        arrays = dict(self.out)
        for (name, port), (element_type, shape) in zip(self.program.outputs.items(), settled, strict=True):
            if name not in arrays:
                dtype, moves = dtype_of(name, element_type), self._channels.moves(len(shape))
                self.allocators[name] = self.library.allocator(
                    self._like, self._channels.for_caller(in_items(name, dtype, shape)), dtype, moves
                )
                arrays[name] = self.allocators[name]()
                self._outputs[name] = self._view(port, *self._describe(name, arrays[name]))
        return tuple(arrays[name] for name in self.program.outputs)

    def wait_for(self, libraries: Iterable[Library]) -> None:
        for library in libraries:
            _core.wait(self.gpu, library.stream(self.gpu))
