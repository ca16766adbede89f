"""Calls under JAX's transformations. Importing this registers the custom call that they become."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.interpreters import ad, batching, mlir

from . import _core
from ._arrays import Jax, NumPy
from ._call import asked_type, check_names, element_type_of, has_i64, is_number
from ._error import Error
from ._jax import gradient, lowering, sharding
from ._jax.batching import batch
from ._jax.primitive import infer, primitive, run, separate
from ._libraries import library_of
from ._names import DTYPE_OF_TYPE, TYPE_NAMES
from ._operation import Operation

_OLDEST_JAX = (0, 10)


def _register() -> None:
    if jax.__version_info__ < _OLDEST_JAX:
        raise Error(f"this call needs JAX {'.'.join(map(str, _OLDEST_JAX))} or later, not {jax.__version__}")
    for platform, handler in _core.xla_handlers().items():
        jax.ffi.register_ffi_target(lowering.TARGET, handler, platform=platform)
    mlir.register_lowering(primitive, lowering.lower, cacheable=False)  # so that it sees where its operands come from
    primitive.def_impl(run)
    primitive.def_abstract_eval(infer)
    batching.primitive_batchers[primitive] = batch
    ad.primitive_jvps[primitive] = gradient.differentiate

    tangent = gradient.tangent_primitive
    tangent.def_abstract_eval(gradient.infer_tangents)
    ad.primitive_transposes[tangent] = gradient.transpose
    tangent.def_impl(gradient.refuse_forward_mode)
    mlir.register_lowering(tangent, gradient.refuse_forward_mode)
    batching.primitive_batchers[tangent] = ad.primitive_jvps[tangent] = gradient.refuse_forward_mode


_register()


def _from_numpy(name: str, array: Any) -> Any:
    """Without jax_enable_x64, JAX would narrow 64 bits in silence."""
    array = NumPy().describe(name, array).owner
    with np.errstate(over="ignore"):
        narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    if narrow is not array and np.any(
        np.isinf(narrow) != np.isinf(array) if array.dtype.kind == "f" else narrow != array
    ):
        raise Error(f"'{name}' is {array.dtype}, and holds a number that is too large for JAX's {narrow.dtype}")
    return jax.numpy.asarray(narrow)


def _as_number(scalar: Any, asked: int, meets_i64: bool) -> Any:
    """A Python number that JAX has traced, in the type that number_view would give it if it were small."""
    stays_whole = meets_i64 and scalar.dtype.kind == "i"
    dtype = DTYPE_OF_TYPE[TYPE_NAMES[asked]] if asked else None if stays_whole else "float32"
    return scalar.astype(Jax().output_dtype(dtype)) if dtype and "float" in dtype else scalar


def _as_argument(operation: Operation, name: str, value: Any, meets_i64: bool) -> Any:
    program, library = operation._program, library_of(value)
    if is_number(value) and name not in ("A", "B", *program.stored):
        return value
    if not isinstance(library, Jax | NumPy) or isinstance(value, jax.ShapeDtypeStruct):
        raise Error(f"'{name}' must be an array of JAX or NumPy in this call, not {type(value).__name__}")
    if name in program.stored:
        if isinstance(library, NumPy):
            raise Error(f"'{name}' is NumPy's, which JAX cannot write: pass jnp.asarray({name}), and use the result")
        return value
    array = _from_numpy(name, value) if isinstance(library, NumPy) else value
    if array.weak_type and not array.ndim:
        array = _as_number(array, asked_type(program, operation._options, name), meets_i64)
    array = array.astype("float32") if array.dtype == np.float64 else array
    element_type_of(name, array.dtype.name)
    return array


def dispatch(operation: Operation, inputs: Mapping[str, Any], out: Mapping[str, Any]) -> Any:
    """An Operation's call. An output that is written in part comes back as a new array."""
    if out:
        raise Error("a call that JAX traces or spreads over devices makes its own outputs, so it takes no 'out'")
    program = operation._program
    check_names(program, inputs, ())
    meets_i64 = has_i64(
        program, {name: 0 if getattr(each, "weak_type", False) else each for name, each in inputs.items()}
    )
    arguments = {name: _as_argument(operation, name, inputs[name], meets_i64) for name in program.arguments}
    outputs = sharding.run(*separate(operation, arguments, is_differentiable=True))
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
