"""The names of the language."""

import re
from dataclasses import dataclass
from typing import NoReturn

from . import _core
from ._error import Error

PAIRED_DTYPE = "float4_e2m1fn_x2"  # each of its items is two elements

# In the order of evt_type, with the names that NumPy and PyTorch give the stored types.
DTYPE_OF_TYPE = {
    "f32": "float32",
    "tf32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "i32": "int32",
    "i8": "int8",
    "u8": "uint8",
    "i4": None,
    "bool": "bool",
    "i64": "int64",
    "u4": None,
    "e2m1": PAIRED_DTYPE,
    "e8m0": "float8_e8m0fnu",
}
TYPE_NAMES = {_core.type_from_name(name): name for name in DTYPE_OF_TYPE}
TYPE_OF_DTYPE = {dtype: _core.type_from_name(dtype) for dtype in DTYPE_OF_TYPE.values() if dtype}

_OPERATIONS = """
    add subtract multiply divide floor_divide remainder power negative less less_equal greater greater_equal equal
    not_equal bitwise_and bitwise_or bitwise_xor invert left_shift right_shift
    exp exp2 expm1 log log2 log1p sqrt rsqrt abs sign floor ceil round erf erfc sin cos isnan
    maximum minimum clamp multiply_add where cast unpack
    identity relu leaky_relu elu gelu gelu_tanh silu sigmoid tanh hardswish hardsigmoid softplus mish
    drelu dgelu dgelu_tanh dsilu
    sum mean max min logsumexp sumexp argmax argmin softmax log_softmax
    square isinf isfinite detach logsigmoid var rms_norm layer_norm matmul repeat take_along_axis add_along_axis topk
    permute transpose reshape broadcast_to concat stack chunk deinterleave interleave index group_index size random
"""
OPERATIONS = frozenset(_OPERATIONS.split())
CONSTANTS = frozenset({"inf", "nan", "pi"})
SIZE_LETTERS = frozenset("lmnkdhwctrszpq")


@dataclass(frozen=True)
class Symbol:
    """What evtc.NAME is. A decorated function is read, not run, so these only have to be recognised."""

    name: str

    def __call__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise Error(f"evtc.{self.name} works only in a function that is decorated with evtc.gemm or evtc.conv")


SYMBOLS = {name: Symbol(name) for name in sorted({*OPERATIONS, *CONSTANTS, *DTYPE_OF_TYPE})}


def type_of(spelling: object) -> int:
    """The evt_type that a name, or a type of NumPy, PyTorch, CuPy or JAX, stands for; else 0."""
    name = spelling.name if isinstance(spelling, Symbol) else getattr(spelling, "__name__", None) or str(spelling)
    return _core.type_from_name(name) if name.isprintable() else 0


def item_bytes(dtype: str) -> int:
    digits = re.search(r"\d\d", dtype)
    return int(digits[0]) // 8 if digits else 1


def dtype_of(name: str, element_type: int) -> str:
    dtype = DTYPE_OF_TYPE[TYPE_NAMES[element_type]]
    if dtype is None:
        kind = TYPE_NAMES[element_type]
        raise Error(f"'{name}' is {kind}, which no array library stores as evtc does; use {kind[0]}8")
    return dtype
