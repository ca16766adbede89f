"""Reverse mode. A call's tangents come from a linear primitive that can only be transposed, which runs the steps."""

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad

from .._call import is_number
from .._derivative import Derivative
from .._error import Error
from .._operation import Operation
from .primitive import Site, separate

tangent_primitive = Primitive("evtc_tangent")
tangent_primitive.multiple_results = True


class JaxDerivative(Derivative):
    def _empty(self, like: Any, shape: tuple[Any, ...], dtype: str) -> Any:
        return jax.numpy.zeros(shape, dtype)

    def _move_axis(self, array: Any, source: int, destination: int) -> Any:
        return jax.numpy.moveaxis(array, source, destination)


@functools.lru_cache(maxsize=2048)
def _derivative(site: Site, arrays: tuple[Any, ...], wanted: tuple[str, ...]) -> JaxDerivative:
    return JaxDerivative(site.operation, site.example(arrays), wanted)


def _run(_kind: str, operation: Operation, inputs: dict[str, Any]) -> list[Any]:
    """Differentiating a step would be wrong, since it reads values that the program may have detached."""
    site, arrays = separate(operation, inputs, is_differentiable=False)
    return site.bind(arrays)


def differentiate(primals: Sequence[Any], tangents: Sequence[Any], *, site: Site) -> tuple[list[Any], list[Any]]:
    moving = {
        name: tangent
        for name, tangent in zip(site.array_names, tangents, strict=True)
        if not isinstance(tangent, ad.Zero) and tangent.dtype != jax.dtypes.float0
    }
    if not moving:
        outputs = site.bind(primals)
        return outputs, [ad.Zero(jax.typeof(output).to_tangent_aval()) for output in outputs]
    if not site.is_differentiable:
        raise Error("evtc computes no gradients of gradients")
    arrays = [jax.numpy.asarray(primal) for primal in primals]  # a literal would pass for a number
    derivative, named = _derivative(site, tuple(map(jax.typeof, arrays)), tuple(moving)), site.named(arrays)
    results, kept = derivative.forward([named[name] for name in site.operation._program.arguments], _run)
    types = [jax.typeof(result).to_tangent_aval() for result in results]
    found = iter(
        tangent_primitive.bind(
            *(value for value in kept if not is_number(value)),
            *moving.values(),
            derivative=derivative,
            numbers=tuple(value if is_number(value) else None for value in kept),
            wanted=tuple(map(site.operation._program.arguments.index, moving)),
            types=tuple(each for each, has in zip(types, derivative.has_gradient, strict=True) if has),
        )
    )
    return list(results), [
        next(found) if has else ad.Zero(each) for each, has in zip(types, derivative.has_gradient, strict=True)
    ]


def infer_tangents(*_: Any, types: tuple[Any, ...], **__: Any) -> list[Any]:
    return list(types)


def transpose(
    cotangents: Sequence[Any],
    *operands: Any,
    derivative: JaxDerivative,
    numbers: tuple[Any, ...],
    wanted: tuple[int, ...],
    **_: Any,
) -> list[Any]:
    """`numbers` has None for each kept value that is an operand. The wanted arguments' tangents follow those."""
    remaining, given = iter(operands), iter(cotangents)
    kept = [jax.numpy.asarray(next(remaining)) if number is None else number for number in numbers]
    seeds = [next(given) if has else None for has in derivative.has_gradient]
    seeds = [None if seed is None or isinstance(seed, ad.Zero) else jax.numpy.asarray(seed) for seed in seeds]
    gradients = derivative.backward(kept, seeds, _run)
    return [None] * numbers.count(None) + [
        gradients[place] if ad.is_undefined_primal(tangent) else None
        for place, tangent in zip(wanted, remaining, strict=True)
    ]


def refuse_forward_mode(*_: Any, **__: Any) -> NoReturn:
    raise Error("evtc computes gradients only in reverse mode, as jax.grad and jax.vjp do, and no gradients of them")
