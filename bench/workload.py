"""A workload is a program whose `# options:` line states its problem. A variant overrides how it is compiled."""

import argparse
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from plans import NUMBERED, TYPES, Plan, checked, declared_inputs
from problems import Gemm, Problem, Shape, add_problem_options, extents_text, parse_problem
from roles import writes_product

import evtc

FOLDER = Path(__file__).resolve().parent / "workloads"
DEFAULT_VARIANT = "default"
COMPILED_PEERS = ("compiled", "untuned")  # torch.compile, at max-autotune and in its default mode
PEERS = ("bare", "eager", *COMPILED_PEERS, "vendor", "copy")  # each takes a row, as a variant does
SETTINGS = ("arch", *NUMBERED)


def variant_options(*variants: str) -> dict[str, Any]:
    """Each variant is like `tile=128x192x64,schedule=pingpong`, and overrides those before it. A flag has no value."""
    options: dict[str, Any] = {"tuning": "off"}
    for setting in ",".join(variants).split(","):
        if setting not in ("", DEFAULT_VARIANT):
            name, has_value, value = setting.strip().lower().partition("=")
            name = name.replace("-", "_")
            if name not in SETTINGS:
                raise ValueError(f"'{name}' is not one of {', '.join(SETTINGS)}")
            options[name] = True if not has_value else int(value) if NUMBERED.get(name) else value
    try:
        return checked(options)
    except evtc.Error as error:
        raise ValueError(str(error)) from None


@dataclass(frozen=True)
class Workload:
    name: str
    text: bytes
    words: tuple[str, ...]  # its options, as the evtc command takes them
    problem: Problem
    dtype: str
    types: tuple[tuple[str, str], ...]
    settings: str  # a variant that every other starts from

    def plan(self, variant: str = DEFAULT_VARIANT) -> Plan:
        options = variant_options(self.settings, variant) | self.problem.options()
        options |= {"dtype": self.dtype, "types": dict(self.types)}
        text = self.text.decode(errors="replace")
        if writes_product(text):
            return Plan(text, declared_inputs(text, self.words), options)
        return Plan(text, self.problem.operands("f32" if self.dtype == "tf32" else self.dtype), options)


class OptionsLineParser(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(add_help=False)
        add_problem_options(self)
        self.add_argument("--dtype", type=str.lower, choices=TYPES, default="f16")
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
        types = tuple(checked({"types": {tensor: kind for tensor, _, kind in named_types}})["types"].items())
        problem = parse_problem(parsed)
    except (ValueError, evtc.Error) as error:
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
    """With ten times the rows of a GEMM, or the batch of a convolution. The rows of experts-wgrad are its k."""
    axis = -1 if workload.name == "experts-wgrad" else -3 if isinstance(workload.problem, Gemm) else 0
    return resized(workload, axis, 10 * stated_sizes(workload.problem)[1][axis])
