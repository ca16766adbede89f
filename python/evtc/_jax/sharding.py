"""Meshes with explicit axes. Each device runs its own part, where that is certain to give the whole's results."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax

from .primitive import Site

Names = tuple[str, ...]


def mesh_axes(array: Any) -> list[Names]:
    """The explicit ones that divide each of its axes."""
    entries = jax.typeof(array).sharding.spec.partitions
    return [() if entry is None else entry if isinstance(entry, tuple) else (entry,) for entry in entries]


def warn_of_gathering(reason: str) -> None:
    warnings.warn(f"evtc has no sharding rule for this call, so it gathers its arrays: {reason}", stacklevel=2)


def _specs(site: Site, arrays: Sequence[Any]) -> list[Any]:
    """For the arrays and then the outputs: divided as A is, and by the mesh's other axes as B is."""
    entries: list[list[Names]] = [[() for _ in each.shape] for each in (*arrays, *site.outputs(arrays))]
    cuts, used = site.cuts(arrays), set[str]()
    for place, name in enumerate(("A", "B")):
        for axis, names in enumerate(mesh_axes(arrays[place])):
            if not names or used.intersection(names):
                continue
            cut = next((cut for cut in cuts if cut[place] == axis), None)
            if cut is None:
                warn_of_gathering(
                    f"'{name}' is sharded along dimension {axis}, along which the program cannot be divided"
                )
            elif not any(its is not None and entry[its] for entry, its in zip(entries, cut, strict=True)):
                used.update(names)
                for entry, its in zip(entries, cut, strict=True):
                    if its is not None:
                        entry[its] = names
    return [jax.P(*(names or None for names in entry)) for entry in entries]


def run(site: Site, arrays: Sequence[Any]) -> list[Any]:
    meshes = [jax.typeof(array).sharding.mesh for array in arrays]
    if any(mesh.shape[name] > 1 for mesh in meshes for name in mesh.auto_axes):
        warn_of_gathering("the mesh has automatic axes; make them explicit, or put the call in jax.shard_map")
    placed = [array for array in arrays if jax.typeof(array).sharding.mesh.explicit_axes]
    if not placed:
        return site.bind(arrays)
    concrete = (array.sharding for array in placed if not isinstance(array, jax.core.Tracer))
    mesh = next(concrete, jax.typeof(placed[0]).sharding).mesh
    specs = _specs(site, arrays)
    given, made = tuple(specs[: len(arrays)]), specs[len(arrays) :]
    parts = [jax.reshard(array, jax.NamedSharding(mesh, spec)) for array, spec in zip(arrays, given, strict=True)]
    used = {name for part in parts for names in mesh_axes(part) for name in names}
    if not used:
        return site.bind(parts)
    return list(
        jax.shard_map(lambda *its: site.bind(its), mesh=mesh, in_specs=given, out_specs=made, axis_names=used)(*parts)
    )
