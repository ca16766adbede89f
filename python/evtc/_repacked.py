"""Arrays in the layout that a mainloop reads, in place of their originals."""

from typing import Any, NamedTuple

from . import _core
from ._arrays import HOST, Library, Memory, Shape, View
from ._call import element_type_of, in_elements, in_items
from ._libraries import library_of
from ._names import dtype_of


def _library(array: Any) -> Library:
    return library_of(array) or Library()


def _view(name: str, memory: Memory) -> View:
    shape, strides = in_elements(name, memory.dtype, memory.shape, memory.strides)
    return View(name, memory.address, memory.gpu, element_type_of(name, memory.dtype), shape, strides)


def _move(name: str, layout: str, original: Any, repacked: Any, restores: bool) -> None:
    library = _library(original)
    memories = [library.describe(name, array) for array in (original, repacked)]
    gpu, views = memories[0].gpu, tuple(_view(name, memory) for memory in memories)
    _core.repack(layout, views, restores, gpu, 0 if gpu == HOST else library.stream(gpu))


class Repacking(NamedTuple):
    """A layout, and what the original array was like."""

    name: str
    layout: str
    dtype: str
    shape: Shape
    strides: Shape

    def restored(self, repacked: Any) -> Any:
        """A new array, with its axes in the original's order in memory."""
        axes = range(len(self.shape))
        order = sorted(axes, key=lambda axis: -abs(self.strides[axis]))
        shape = tuple(self.shape[axis] for axis in order)
        original = _library(repacked).allocator(repacked, shape, self.dtype, False)()
        if order != list(axes):
            original = getattr(original, "permute", original.transpose)([order.index(axis) for axis in axes])
        _move(self.name, self.layout, original, repacked, restores=True)
        return original


def repack(plan: "_core.Plan", name: str, original: Any) -> tuple[Repacking, Any] | None:
    """None unless the plan's kernels could read the array in place in some other layout."""
    library = _library(original)
    memory = library.describe(name, original)
    found = _core.repacking(plan, name) if memory.dtype != "float64" else None
    if found is None:
        return None
    layout, element_type, count = found
    dtype = dtype_of(name, element_type)
    repacked = library.lasting(library.allocator(original, in_items(name, dtype, (count,)), dtype, False))
    _move(name, layout, original, repacked, restores=False)
    return Repacking(name, layout, memory.dtype, memory.shape, memory.strides), repacked
