"""The options of evtc.gemm and evtc.conv: checked, made plain, and laid out for the extension."""

import difflib
import functools
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from . import _core
from ._arrays import Shape
from ._error import Error
from ._names import TYPE_NAMES, type_of

Options = dict[str, Any]  # holds only what JSON can, and is accepted again as it is

# Each in the order of its enumeration in evtc.h.
_CHOICES = {
    "kind": (None, "fprop", "dgrad", "wgrad"),
    "mode": ("correlation", "convolution"),
    "channels": ("last", "first"),
}
_MOST_SPATIAL_AXES = 3


def _integer(value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= operator.index(value) < 2**31:
        raise ValueError(f"an integer from {least} to 2**31 - 1")
    return operator.index(value)


def _is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list)


def _type(value: object) -> str:
    if not type_of(value):
        raise ValueError(f"one of the types {', '.join(TYPE_NAMES.values())}")
    return TYPE_NAMES[type_of(value)]


def _types(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping) or not all(isinstance(name, str) and name.isprintable() for name in value):
        raise ValueError("a dict from names to types")
    return {name: _type(spelling) for name, spelling in value.items()}


def _matching(pattern: str, expected: str) -> Callable[[object], str]:
    def read(value: object) -> str:
        if not re.fullmatch(pattern, str(value).lower()):
            raise ValueError(expected)
        return str(value).lower()

    return read


def _choice(choices: Iterable[str | None]) -> Callable[[object], str]:
    words = [word for word in choices if word]
    return _matching("|".join(map(re.escape, words)), " or ".join(map(repr, words)))


def _tile(value: Any) -> list[int]:
    if isinstance(value, str) and re.fullmatch(r"\d+x\d+x\d+", value.lower()):
        value = [int(extent) for extent in value.lower().split("x")]
    if not _is_sequence(value) or len(value) != 3:
        raise ValueError("(m, n, k) or 'MxNxK'")
    return [_integer(extent) for extent in value]


def _steps(value: Any) -> list[int]:
    return [_integer(step) for step in (value if _is_sequence(value) else [value])]


def _padding(value: Any) -> list[list[int]]:
    pairs = [pad if _is_sequence(pad) else (pad, pad) for pad in (value if _is_sequence(value) else [value])]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("a number, or for each spatial axis a number or a pair (before, after)")
    return [[_integer(pad, least=0) for pad in pair] for pair in pairs]


def _shape(value: Any) -> list[int]:
    if not _is_sequence(value):
        raise ValueError("a shape")
    return [_integer(extent, least=0 if axis else -1) for axis, extent in enumerate(value)]


_Readers = dict[str, Callable[[Any], object]]
_OF_KERNELS: _Readers = {
    name: _choice(choices) if choices else _tile if numbers > 1 else functools.partial(_integer, least=min(least, 1))
    for name, choices, numbers, least in _core.list_options()
}
_COMMON: _Readers = {
    "dtype": _type,
    "types": _types,
    "device": _matching(r"auto|cpu|sim|cuda(:\d{1,3})?", "'auto', 'cuda', 'cuda:N', 'sim' or 'cpu'"),
    "arch": _matching(r"(sm_)?[1-9]\d{1,2}a?", "an architecture such as 'sm_80' or 'sm_90a'"),
    **_OF_KERNELS,
    "repacked": str,  # Prepared sets it
}
_OF_CONVOLUTION: _Readers = {
    "padding": _padding,
    **dict.fromkeys(("stride", "dilation"), _steps),
    **dict.fromkeys(("groups", "interleave"), _integer),
    **dict.fromkeys(("input_shape", "filter_shape"), _shape),
    **{name: _choice(choices) for name, choices in _CHOICES.items()},
}


def _unknown(name: object, known: Iterable[str]) -> Error:
    if name in _OF_CONVOLUTION:
        return Error(f"the option '{name}' is for evtc.conv, not evtc.gemm")
    nearest = difflib.get_close_matches(str(name), list(known), n=1, cutoff=0.5)
    return Error(f"unknown option {name!r}; " + (f"did you mean '{nearest[0]}'?" if nearest else ", ".join(known)))


def merged(base: Options, given: object) -> Options:
    """`base`, overridden by what a user gave. None restores a default. Only a convolution's options have a kind."""
    if not isinstance(given, Mapping):
        raise Error(f"'options' must be a dict, not {type(given).__name__}")
    readers = _COMMON | _OF_CONVOLUTION if "kind" in base else _COMMON
    options = dict(base)
    for name, value in given.items():
        if name not in readers:
            raise _unknown(name, readers)
        if value is None and name != "kind":
            options.pop(name, None)
            continue
        try:
            options[name] = readers[name](value)
        except ValueError as expected:
            raise Error(f"the option {name}={value!r} is wrong: expected {expected}") from None
    if "types" in options:
        options["types"] = base.get("types", {}) | options["types"]
    for name, kind in (("input_shape", "dgrad"), ("filter_shape", "wgrad")):
        if name in options and options["kind"] != kind:
            raise Error(f"the option '{name}' is for kind='{kind}', not '{options['kind']}'")
    if "interleave" in options and options.get("channels") == "first":
        raise Error("interleaved tensors have an order of their own, so 'interleave' excludes channels='first'")
    return options


def _per_axis(options: Options, name: str, default: Any, axes: int) -> list[Any]:
    values: list[Any] = options.get(name, [default])
    if len(values) not in (1, axes):
        raise Error(f"the option '{name}' has {len(values)} values, but the convolution is {axes}-D")
    return (values * axes)[:axes] + [default] * (_MOST_SPATIAL_AXES - axes)


def _open_extents(options: Options, a: Shape, b: Shape, axes: int) -> list[int]:
    """The spatial part of input_shape or filter_shape. The rest follows from A and B, and must agree with them."""
    name = "input_shape" if options["kind"] == "dgrad" else "filter_shape"
    if name not in options:
        return [0] * _MOST_SPATIAL_AXES
    shape, groups = options[name], options.get("groups", 1)
    is_first = options.get("channels") == "first"
    if len(shape) != axes + 2:
        raise Error(f"the option '{name}' has {len(shape)} extents, but a {axes}-D convolution's has {axes + 2}")
    ends, spatial = (shape[0], shape[1 if is_first else -1]), shape[2:] if is_first else shape[1:-1]
    implied = (a[0], b[-1] * groups) if name == "input_shape" else (a[-1], b[-1] // groups)
    if 0 in spatial:
        raise Error(f"the option {name}={tuple(shape)} has a spatial extent of 0")
    if ends not in (implied, (-1, implied[1])) and "interleave" not in options:
        raise Error(f"the option {name}={tuple(shape)} should start with {implied[0]} and have {implied[1]} channels")
    return [*spatial, *[0] * (_MOST_SPATIAL_AXES - axes)]


def _number(options: Options, name: str) -> int:
    return _CHOICES[name].index(options[name]) if name in options else 0


def _convolution_fields(options: Options, a: Shape, b: Shape) -> tuple[Any, ...]:
    other_axes = 3 if "interleave" in options else 2
    axes = len(a) - other_axes
    if not 1 <= axes <= _MOST_SPATIAL_AXES or len(b) != len(a):
        ranks = f"one rank, from {other_axes + 1} to {other_axes + _MOST_SPATIAL_AXES}"
        raise Error(f"this convolution's 'A' and 'B' must have {ranks}, but their ranks are {len(a)} and {len(b)}")
    return (
        *(_number(options, name) for name in ("kind", "mode")),
        *(options.get(name, 0) for name in ("groups", "interleave")),
        *zip(*_per_axis(options, "padding", (0, 0), axes), strict=True),
        *(tuple(_per_axis(options, name, 0, axes)) for name in ("stride", "dilation")),
        tuple(_open_extents(options, a, b, axes)),
    )


def _text(value: object) -> str:
    return "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def fields(options: Options, a: Shape, b: Shape) -> tuple[Any, ...]:
    """evt_options, as the extension reads it, for operands of these channels-last shapes."""
    return (
        tuple((name, type_of(spelling)) for name, spelling in options.get("types", {}).items()),
        type_of(options.get("dtype", "")),
        int(options.get("arch", "0").strip("sm_a")),
        tuple((name, _text(value)) for name, value in options.items() if name in _OF_KERNELS),
        _convolution_fields(options, a, b) if "kind" in options else None,
        options.get("repacked"),
    )
