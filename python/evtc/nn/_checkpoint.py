"""Holds a checkpoint's tensors against their format, and joins several matrices into one."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._error import Error
from ._arguments import require_tensor
from ._formats import BIAS, FORMATS, Format, Stored

Tensors = Mapping[str, Tensor | None]
_USUAL_GROUP_SIZE = 128


class Axis(NamedTuple):
    dim: int  # from the end
    divisor: int


class Matrix(NamedTuple):
    """Or one for each expert, along a first dimension of every tensor."""

    format: Format
    bits: int
    group_size: int
    n: int
    k: int
    experts: int | None
    tensors: dict[str, Tensor]  # by their roles

    @property
    def stored(self) -> dict[str, tuple[str, Stored]]:
        """For each role, the checkpoint's name and layout."""
        return {each.role: (name, each) for name, each in {**self.format.tensors, "bias": BIAS}.items()}

    def axis(self, role: str, letter: str) -> Axis:
        """Where a tensor has k, n, or G for the groups."""
        extents = [_parse(each) for each in self.stored[role][1].shape.format(word=32 // self.bits, groups="G").split()]
        return next(Axis(place - len(extents), by) for place, (own, by) in enumerate(extents) if own == letter)


def _parse(extent: str) -> tuple[str, int]:
    letter, _, divisor = extent.partition("/")
    return letter, int(divisor or 1)


class _Sizes:
    """The first tensor that has a letter gives it its value."""

    def __init__(self) -> None:
        self.values: dict[str, int] = {}
        self.sources: dict[str, str] = {}

    def bind(self, letter: str, value: int, source: str) -> None:
        self.values.setdefault(letter, value)
        self.sources.setdefault(letter, source)

    def _extent(self, extent: str) -> int | None:
        letter, divisor = _parse(extent)
        value = int(letter) if letter.isdigit() else self.values.get(letter)
        return None if value is None else -(-value // divisor)

    def describe(self, extents: list[str]) -> str:
        letters = [letter for letter in dict.fromkeys(_parse(each)[0] for each in extents) if letter in self.values]
        if not letters:
            return _as_tuple(extents)
        known = [str(self._extent(each) or each) for each in extents]
        reasons = " and ".join(f"{letter} = {self.values[letter]} by {self.sources[letter]}" for letter in letters)
        return f"{_as_tuple(known)}: that is {_as_tuple(extents)}, with {reasons}"

    def require(self, name: str, shape: torch.Size, extents: list[str], settings: str) -> None:
        pairs = list(zip(extents, shape, strict=False))
        if len(shape) != len(extents) or any(
            not size or self._extent(each) not in (None, size) for each, size in pairs
        ):
            raise Error(
                f"{name} has the shape {tuple(shape)}, but for {settings} it must have {self.describe(extents)}"
            )
        for (letter, divisor), size in ((_parse(extent), size) for extent, size in pairs):
            if not letter.isdigit():
                self.bind(letter, size * divisor, name)


def _as_tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' if len(items) == 1 else ''})"


def _choose(name: str, given: Mapping[str, Tensor], bits: int | None, group: int | None) -> tuple[Format, int, int]:
    if not isinstance(name, str) or name not in FORMATS:
        raise Error(f"there is no format {name!r}; evtc has {', '.join(FORMATS)}")
    chosen = next((each for each in FORMATS[name] if next(iter(each.tensors)) in given), FORMATS[name][0])
    if bits is not None and (type(bits) is not int or bits not in chosen.bits):
        raise Error(f"'bits' is {bits!r}, but for {name} it must be {' or '.join(map(str, chosen.bits))}")
    if group is not None and (type(group) is not int or (group < 1 and group != -1)):
        raise Error(f"'group_size' is {group!r}, but must be a positive integer, or -1 for all of k")
    if chosen.group_size and group not in (None, chosen.group_size):
        raise Error(f"'group_size' is {group}, but for {name} it must be {chosen.group_size}")
    return chosen, bits or chosen.bits[0], group or chosen.group_size or _USUAL_GROUP_SIZE


def _as_columns(factor: Tensor, experts: int | None) -> Tensor:
    """Gives a single global scale, or one for each expert, a last dimension of 1."""
    if factor.numel() == 1:
        return factor.reshape(1).expand((experts, 1) if experts else (1,))
    return factor[:, None] if experts and factor.shape == (experts,) else factor


def _read(tensors: Tensors, format: str, bits: int | None, group: int | None, has_experts: bool, of: str) -> Matrix:
    given = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    chosen, bits, group = _choose(format, given, bits, group)
    settings = format if chosen.group_size else f"{format} with bits={bits} and group_size={group}"
    layouts, sizes = {**chosen.tensors, "bias": BIAS}, _Sizes()
    if "weight_packed" in layouts and "weight_shape" in given:  # the last word of a row may not be full
        require_tensor(f"'weight_shape'{of}", shape := given.pop("weight_shape"), (torch.int32, torch.int64))
        for letter, value in zip("kn", reversed(shape.flatten().tolist()), strict=False):
            sizes.bind(letter, value, "'weight_shape'")
    if isinstance(unset := given.get("weight_g_idx"), Tensor) and bool((unset == -1).all()):  # the library's "none"
        del given["weight_g_idx"]
    has_groups = any(each.role == "groups" and name in given for name, each in layouts.items())
    groups = "groups" if has_groups else "1" if group == -1 else f"k/{group}"

    found: dict[str, Tensor] = {}
    for name, (dtypes, layout, role, is_optional) in layouts.items():
        label = f"'{name}'{of}"
        extents = ["experts"] * has_experts + layout.format(word=32 // bits, groups=groups).split()
        if name not in given:
            if is_optional:
                continue
            raise Error(f"{label} is missing: for {settings} it must have the shape {sizes.describe(extents)}")
        require_tensor(label, tensor := given[name], dtypes)
        if found and tensor.device != found["codes"].device:
            raise Error(f"{label} is on {tensor.device}, but '{next(iter(layouts))}' is on {found['codes'].device}")
        if role == "factor":
            tensor = _as_columns(tensor, sizes.values.get("experts"))
            extents[-1] = "1" if tensor.shape[-1:] == (1,) else "n"
        sizes.require(label, tensor.shape, extents, settings)
        if role == "groups" and not 0 <= int(tensor.min()) <= int(tensor.max()) < sizes.values["groups"]:
            raise Error(
                f"{label} runs from {int(tensor.min())} to {int(tensor.max())}, "
                f"but {sizes.sources['groups']} has {sizes.values['groups']} groups"
            )
        found[role] = tensor.detach()
    for name in given:
        if name not in layouts and name not in chosen.ignored:  # it might change what the others mean
            raise Error(f"'{name}'{of} is no tensor of {format}, which has {', '.join(layouts)}")
    n, k = sizes.values["n"], sizes.values["k"]
    return Matrix(chosen, bits, k if group == -1 else group, n, k, sizes.values.get("experts"), found)


def _joined(parts: Sequence[Matrix], role: str, what: str) -> Tensor:
    name = parts[0].stored[role][0]
    if any(role not in part.tensors for part in parts):
        raise Error(f"only some parts of '{what}' have '{name}', so they cannot be joined")
    tensors = [part.tensors[role] for part in parts]
    if role == "groups":
        if not all(each.equal(tensors[0]) for each in tensors):
            raise Error(f"the parts of '{what}' differ in '{name}', so they cannot be joined")
        return tensors[0]
    dim, divisor = parts[0].axis(role, "n")
    if any(part.n % divisor for part in parts[:-1]):
        raise Error(f"the parts of '{what}' cannot be joined unless n is a multiple of {divisor}, for '{name}'")
    if role == "factor":
        tensors = [each.expand(*each.shape[:-1], part.n) for each, part in zip(tensors, parts, strict=True)]
    if len({each.select(dim, 0).shape for each in tensors}) > 1:
        raise Error(f"the parts of '{what}' differ in the shape of '{name}', so they cannot be joined")
    return torch.cat(tensors, dim)


def read(
    what: str, tensors: Tensors | Sequence[Tensors], format: str, bits: int | None, group: int | None, has_experts: bool
) -> Matrix:
    """`what` names the argument. Several dicts are matrices with the same inputs, whose outputs follow each other."""
    if isinstance(tensors, Mapping):
        return _read(tensors, format, bits, group, has_experts, f" of '{what}'" if has_experts else "")
    if not (isinstance(tensors, Sequence) and tensors and all(isinstance(each, Mapping) for each in tensors)):
        raise Error(f"'{what}' must be a dict of tensors by their names, or several, not {type(tensors).__name__}")
    parts = [_read(each, format, bits, group, has_experts, f" of '{what}[{i}]'") for i, each in enumerate(tensors)]
    if len({(id(part.format), part.k, part.experts, part.tensors["codes"].device) for part in parts}) > 1:
        raise Error(f"the parts of '{what}' differ in their library, device, inputs or experts, so cannot be joined")
    if has_experts and (len(parts) != 2 or parts[0].n != parts[1].n or what != "gate_up"):
        raise Error(f"'{what}' must be one dict of tensors: only 'gate_up' may be a pair, of equal widths")
    roles = dict.fromkeys(role for part in parts for role in part.tensors)
    return parts[0]._replace(
        n=sum(part.n for part in parts), tensors={role: _joined(parts, role, what) for role in roles}
    )
