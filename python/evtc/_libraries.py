"""Which library an array belongs to."""

import functools
import sys
from collections.abc import Collection, Mapping

from ._arrays import CuPy, Jax, Library, NumPy

_ARRAY_CLASSES = ("Tensor", "ndarray", "Array", "ArrayImpl", "Tracer", "ShapeDtypeStruct")


@functools.cache
def _library_named(package: str) -> Library:
    if package == "torch":
        from ._pytorch.tensors import TORCH

        return TORCH
    return {"numpy": NumPy, "cupy": CuPy, "jax": Jax}.get(package, Library)()


def library_of(array: object) -> Library | None:
    """None if it is no array."""
    for base in type(array).__mro__:
        package = base.__module__.partition(".")[0].removesuffix("lib")
        if package in ("torch", "numpy", "cupy", "jax") and base.__name__ in _ARRAY_CLASSES:
            return _library_named(package)
    return _library_named("") if hasattr(array, "__dlpack__") else None


def needs_xla(arguments: Mapping[str, object], stored: Collection[str]) -> bool:
    """Whether a call has arrays of JAX that evtc cannot simply read, or would have to write."""
    if "jax" not in sys.modules:
        return False
    return any(
        isinstance(library := library_of(value), Jax) and (name in stored or not library.is_at_hand(value))
        for name, value in arguments.items()
    )
