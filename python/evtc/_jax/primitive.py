"""The primitive that a call becomes. Its operands are the call's arrays, in the program's order; the rest is a Site."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import Primitive

from .. import _core
from .._arrays import MOST_AXES, Jax, Shape, dense_strides
from .._call import is_integer, is_number
from .._error import Error
from .._example import Example
from .._names import dtype_of
from .._operation import Operation

primitive = Primitive("evtc")
primitive.multiple_results = True


class JaxExample(Example):
    def _layout(self, name: str, value: Any) -> tuple[str, Shape, Shape] | None:
        if is_number(value):
            return None
        if not all(isinstance(extent, int) for extent in value.shape):
            raise Error(f"'{name}' has the symbolic shape {value.shape}, but under JAX evtc needs fixed extents")
        return value.dtype.name, value.shape, dense_strides(value.shape)


class Site(NamedTuple):
    operation: Operation
    numbers: str  # as a JSON object, since JAX's caches would take 0, 0.0 and -0.0 for one key
    is_differentiable: bool

    def __repr__(self) -> str:
        return f"{self.operation!r}{self.numbers}"

    @property
    def array_names(self) -> list[str]:
        numbers = json.loads(self.numbers)
        return [name for name in self.operation._program.arguments if name not in numbers]

    def named(self, arrays: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.array_names, arrays, strict=True)) | dict(json.loads(self.numbers))

    def example(self, arrays: Sequence[Any]) -> JaxExample:
        """`arrays` need only shapes and dtypes."""
        return JaxExample(self.operation._program, self.operation._options, self.named(arrays))

    def outputs(self, arrays: Sequence[Any]) -> list[Any]:
        """Their shapes and dtypes."""
        program, example, named = self.operation._program, self.example(arrays), self.named(arrays)
        settled, _ = program.locating(_core.settle, program.handle, example.views, example.fields)
        return [
            jax.ShapeDtypeStruct(named[name].shape, named[name].dtype)
            if name in program.stored
            else jax.ShapeDtypeStruct(example.channels.for_caller(shape), Jax().output_dtype(dtype_of(name, kind)))
            for name, (kind, shape) in zip(program.outputs, settled, strict=True)
        ]

    def cuts(self, arrays: Sequence[Any]) -> list[list[int | None]]:
        """For each axis of accum along which parts can run alone, the axis to cut in each array and then output."""
        program, example = self.operation._program, self.example(arrays)
        places = [place for place, name in enumerate(program.inputs) if name in self.array_names]
        places += range(len(program.inputs), len(program.inputs) + len(program.outputs))
        found: list[list[int | None]] = []
        ranks = [each.ndim for each in (*arrays, *self.outputs(arrays))]
        for axis in range(0 if program.stored else MOST_AXES):
            try:
                cut = _core.split(program.handle, example.views, example.fields, axis)
            except Error:
                continue
            orders = (example.channels.for_program(tuple(range(rank))) for rank in ranks)
            found.append(
                [None if cut[place] < 0 else order[cut[place]] for place, order in zip(places, orders, strict=True)]
            )
        return found

    def bind(self, arrays: Sequence[Any]) -> list[Any]:
        """Inside shard_map, JAX sums the gradient of an array that all devices share only if it sees it cast."""
        varying = [jax.typeof(array).manual_axis_type.varying for array in arrays]
        lacking = [tuple(sorted(frozenset().union(*varying) - its, key=str)) for its in varying]
        arrays = [
            jax.lax.pcast(array, axes, to="varying") if axes else array
            for array, axes in zip(arrays, lacking, strict=True)
        ]
        return list(primitive.bind(*arrays, site=self))


def separate(operation: Operation, inputs: Mapping[str, Any], is_differentiable: bool) -> tuple[Site, list[Any]]:
    numbers = {
        name: int(value) if is_integer(value) else float(value) for name, value in inputs.items() if is_number(value)
    }
    site = Site(operation, json.dumps(numbers), is_differentiable)
    return site, [inputs[name] for name in site.array_names]


def infer(*arrays: Any, site: Site) -> list[Any]:
    like = max(arrays, key=lambda array: not array.sharding.mesh.empty)
    whole = like.sharding.update(spec=jax.P())
    return [
        like.update(shape=output.shape, dtype=output.dtype, weak_type=False, sharding=whole)
        for output in site.outputs(arrays)
    ]


@functools.partial(jax.jit, static_argnames="site")
def _compiled(*arrays: Any, site: Site) -> Any:
    return primitive.bind(*arrays, site=site)


def run(*arrays: Any, site: Site) -> Any:
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):  # under which jit would come back here
        return _compiled(*arrays, site=site)
