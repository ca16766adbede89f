"""vmap. The examples run as one call where evt_binding_split proves that this keeps them apart, or else in turn."""

import contextlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .._arrays import MOST_AXES, Shape
from .._error import Error
from .primitive import Site
from .sharding import mesh_axes, warn_of_gathering

Cut = list[int | None]

# With so many axes in front, any axis that a program counts from the front is one of them, or a rank is too high.
_PROBE = (2, 3, 5, 7)
assert 2 * len(_PROBE) == MOST_AXES


def _shaped(array: Any, shape: Shape) -> Any:
    return jax.ShapeDtypeStruct(shape, array.dtype)


def _scaled(array: Any, axis: int | None, size: int) -> Any:
    return _shaped(array, tuple(extent * size if each == axis else extent for each, extent in enumerate(array.shape)))


class _Batch:
    def __init__(self, site: Site, arrays: Sequence[Any], axes: Sequence[int | None]) -> None:
        self.site, self.is_mapped = site, [axis is not None for axis in axes]
        self.arrays = [
            array if axis is None else jnp.moveaxis(array, axis, 0) for array, axis in zip(arrays, axes, strict=True)
        ]
        self.size = self.arrays[self.is_mapped.index(True)].shape[0]
        self.parts = [
            _shaped(array, array.shape[is_mapped:])
            for array, is_mapped in zip(self.arrays, self.is_mapped, strict=True)
        ]
        self.outputs = site.outputs(self.parts)

    def _divides(self, whole: Sequence[Any], outputs: Sequence[Any], cuts: Sequence[Cut]) -> bool:
        with contextlib.suppress(Error):
            return self.site.outputs(whole) == outputs and all(map(self.site.cuts(whole).__contains__, cuts))
        return False

    def side_by_side(self, cut: Cut) -> list[Any] | None:
        """Joins the examples along an axis that they have, such as their rows."""
        inputs, outputs = cut[: len(self.parts)], cut[len(self.parts) :]
        for name, part, axis, is_mapped in zip(self.site.array_names, self.parts, inputs, self.is_mapped, strict=True):
            repeats_operand = name in ("A", "B") and part.size and axis is not None and not is_mapped
            if repeats_operand or (is_mapped and axis is None):
                return None
        whole = [_scaled(part, axis, self.size) for part, axis in zip(self.parts, inputs, strict=True)]
        expected = [_scaled(output, axis, self.size) for output, axis in zip(self.outputs, outputs, strict=True)]
        if not self._divides(whole, expected, [cut]):
            return None
        joined = [
            array
            if axis is None
            else jnp.moveaxis(jnp.broadcast_to(array, (self.size, *part.shape)), 0, axis).reshape(like.shape)
            for array, part, axis, like in zip(self.arrays, self.parts, inputs, whole, strict=True)
        ]
        return [
            jnp.moveaxis(result.reshape(*part.shape[:axis], self.size, *part.shape[axis:]), axis or 0, 0)
            for result, part, axis in zip(self.site.bind(joined), self.outputs, outputs, strict=True)
        ]

    def _with_leading(self, leading: Shape, rank: int) -> list[Any] | None:
        """The arrays' shapes, with the mapped inputs padded to `rank`, if the new axes are a batch and nothing else."""
        whole = [
            _shaped(part, (*leading, *(1,) * (0 if name in ("A", "B") else rank - part.ndim), *part.shape))
            if is_mapped
            else part
            for name, part, is_mapped in zip(self.site.array_names, self.parts, self.is_mapped, strict=True)
        ]
        expected = [_shaped(output, (*leading, *output.shape)) for output in self.outputs]
        has_axes = [*self.is_mapped, *(True for _ in expected)]
        cuts = [[axis if has else None for has in has_axes] for axis in range(len(leading))]
        return whole if self._divides(whole, expected, cuts) else None

    def stacked(self) -> list[Any] | None:
        """Gives accum a further axis in front."""
        a, b = (part.ndim for part in self.parts[:2])
        rank = max(a, b) - (min(a, b) == 1)
        whole = self._with_leading(_PROBE, rank) and self._with_leading((self.size,), rank)
        if not whole:
            return None
        return self.site.bind([array.reshape(like.shape) for array, like in zip(self.arrays, whole, strict=True)])

    def in_turn(self) -> list[Any]:
        def run(mapped: list[Any]) -> list[Any]:
            return self.site.bind(
                [array if part is None else part for array, part in zip(self.arrays, mapped, strict=True)]
            )

        mapped = [array if is_mapped else None for array, is_mapped in zip(self.arrays, self.is_mapped, strict=True)]
        return list(jax.lax.map(run, mapped))


def _resharded(array: Any, *entries: Any) -> Any:
    return jax.reshard(array, jax.typeof(array).sharding.update(spec=jax.P(*entries)))


def batch(arrays: Sequence[Any], axes: Sequence[int | None], *, site: Site) -> tuple[list[Any], list[int]]:
    spread = max(mesh_axes(array)[axis] for array, axis in zip(arrays, axes, strict=True) if axis is not None)
    if spread:  # JAX lets no shard_map take a mesh axis that vmap has
        warn_of_gathering("vmap maps a sharded axis; put it inside jax.shard_map, or pass the whole batch")
        arrays = [array if axis is None else _resharded(array) for array, axis in zip(arrays, axes, strict=True)]
    examples = _Batch(site, arrays, axes)
    joined = filter(None, map(examples.side_by_side, site.cuts(examples.parts)))
    outputs = next(joined, None) or examples.stacked() or examples.in_turn()
    return [_resharded(output, spread) if spread else output for output in outputs], [0] * len(outputs)
