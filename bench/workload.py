"""A workload is a program whose `# options:` line states its problem. A variant overrides how it is compiled."""

import argparse
import ctypes
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from libevtc import OPTION_CHOICES, TYPES, Library, NamedType, Options, Plan
from problems import Gemm, Problem, Shape, add_problem_options, extents_text, parse_extents, parse_problem

FOLDER = Path(__file__).resolve().parent / "workloads"
DEFAULT_VARIANT = "default"
PEERS = ("bare", "eager", "compiled", "vendor")  # each takes a row, as a variant does
NUMERIC_SETTINGS = ("stages", "cluster", "split_k", "alignment")
SETTINGS = ("mainloop", "tile", "arch", *NUMERIC_SETTINGS, *OPTION_CHOICES)


def choice_index(text: str, choices: Sequence[str]) -> int:
    if text.lower() not in choices:
        raise ValueError(f"'{text}' is not one of {', '.join(choices)}")
    return choices.index(text.lower())


def apply_setting(options: Options, name: str, value: str) -> None:
    choice_index(name, SETTINGS)
    if name == "tile":
        options.tile = parse_extents(value, [3])
    elif name == "mainloop":
        options.mainloop = value.encode()
    elif name == "arch":
        options.arch = int(value.lower().removeprefix("sm_").removesuffix("a"))
    elif name in NUMERIC_SETTINGS:
        setattr(options, name, int(value))
    else:
        setattr(options, name, choice_index(value, OPTION_CHOICES[name]))


def variant_options(*variants: str) -> Options:
    """Each variant is like `tile=128x192x64,schedule=pingpong`, and overrides those before it."""
    options = Options(size=ctypes.sizeof(Options), tuning=OPTION_CHOICES["tuning"].index("off"))
    for setting in ",".join(variants).split(","):
        if setting not in ("", DEFAULT_VARIANT):
            name, _, value = setting.strip().partition("=")
            apply_setting(options, name.lower().replace("-", "_"), value)
    return options


@dataclass(frozen=True)
class Workload:
    name: str
    text: bytes
    words: tuple[str, ...]  # its options, as the evtc command takes them
    problem: Problem
    dtype: str
    types: tuple[tuple[str, int], ...]
    settings: str  # a variant that every other starts from

    def plan(self, library: Library, variant: str) -> Plan:
        options = variant_options(self.settings, variant)
        options.dtype = TYPES.index(self.dtype)
        options.types = (NamedType * len(self.types))(*(NamedType(name.encode(), index) for name, index in self.types))
        options.type_count = len(self.types)
        options.convolution = self.problem.options()
        operands = self.problem.operands("f32" if self.dtype == "tf32" else self.dtype)
        return Plan(library, self.name, self.text, operands, options)


class OptionsLineParser(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(add_help=False)
        add_problem_options(self)
        self.add_argument("--dtype", type=str.lower, choices=TYPES[1:], default="f16")
        self.add_argument("--type", action="append", default=[])
        for name in SETTINGS:
            self.add_argument("--" + name.replace("_", "-"))

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def workload_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.evt"))


def parse_workload(name: str, text: bytes, words: Sequence[str]) -> Workload:
    try:
        parsed = OptionsLineParser().parse_args(words)
        settings = ",".join(f"{each}={getattr(parsed, each)}" for each in SETTINGS if getattr(parsed, each))
        variant_options(settings)
        named_types = (pair.partition("=") for pair in parsed.type)
        types = tuple((tensor, choice_index(type_name, TYPES)) for tensor, _, type_name in named_types)
        problem = parse_problem(parsed)
    except ValueError as error:
        raise ValueError(f"the options of {name}: {error}") from None
    return Workload(name, text, tuple(words), problem, parsed.dtype, types, settings)


def load_workload(name_or_path: str, overrides: Sequence[str] = ()) -> Workload:
    """`overrides` are further words for the options line."""
    path = FOLDER / f"{name_or_path}.evt" if name_or_path in workload_names() else Path(name_or_path)
    if not path.is_file():
        raise ValueError(f"'{name_or_path}' is neither a file nor one of {', '.join(workload_names())}")
    text = path.read_bytes()
    line = re.search(r"^\s*#\s*options:(.*)", text.decode("utf-8-sig", errors="replace"), re.MULTILINE)
    name = path.stem if path.resolve().parent == FOLDER else name_or_path
    return parse_workload(name, text, [*shlex.split(line[1] if line else ""), *overrides])


def stated_sizes(problem: Problem) -> tuple[str, Shape]:
    return ("--gemm", problem.sizes) if isinstance(problem, Gemm) else ("--input", problem.input)


def resized(workload: Workload, axis: int, extent: int) -> Workload:
    """`axis` is one of a GEMM's sizes, or of a convolution's input."""
    option, sizes = stated_sizes(workload.problem)
    changed = list(sizes)
    changed[axis] = extent
    return parse_workload(workload.name, workload.text, [*workload.words, f"{option}={extents_text(tuple(changed))}"])


def tenfold(workload: Workload) -> Workload:
    """With ten times the rows of a GEMM, or the batch of a convolution."""
    axis = -3 if isinstance(workload.problem, Gemm) else 0
    return resized(workload, axis, 10 * stated_sizes(workload.problem)[1][axis])
