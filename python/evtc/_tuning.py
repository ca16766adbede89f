"""The search behind Operation.tune."""

import sys
from dataclasses import dataclass, field

from . import _core
from ._call import Call

_BAR_WIDTH = 30
_ERASE_REST_OF_LINE = "\033[K"

STEP_TITLES = {
    "forward": "the forward call",
    "epilogue": "the epilogue's gradient",
    "A": "the gradient of A",
    "B": "the gradient of B",
}


@dataclass(frozen=True)
class TuneResult:
    """The times of one call, in the best configuration and in the untuned one. Printing it lists every candidate."""

    time_us: float
    default_time_us: float
    options: dict[str, int | str]  # that ask for the best configuration
    candidates: int
    failed: int
    report: str = field(repr=False)
    steps: dict[str, "TuneResult"] = field(default_factory=dict, repr=False)  # of training: "forward", "A" and "B"

    def __str__(self) -> str:
        further = (f"==== {STEP_TITLES[kind]}\n{step}" for kind, step in self.steps.items())
        return "\n\n".join([self.report.rstrip("\n"), *further])


def _draw(line: str) -> None:
    if sys.stderr and sys.stderr.isatty():
        print(f"\r{line}{_ERASE_REST_OF_LINE}", end="", file=sys.stderr, flush=True)


def _show_progress(activity: str, done: int, total: int) -> None:
    _draw(f"{activity} [{'#' * (_BAR_WIDTH * done // total):{_BAR_WIDTH}}] {done}/{total}")


def options_of(configuration: str) -> dict[str, int | str]:
    """From those of the command line."""
    words = configuration.split()
    names = (name.removeprefix("--").replace("-", "_") for name in words[::2])
    return {name: int(value) if value.isdigit() else value for name, value in zip(names, words[1::2], strict=True)}


def search(call: Call, gpu: int) -> TuneResult:
    call.wait_for(call.libraries)  # work that is still running would spoil the times
    request = (call.program.handle, call.planned_views(), call.fields, gpu, _show_progress)
    try:
        time_us, default_us, candidates, failed, configuration, report = call.program.locating(_core.tune, *request)
    finally:
        _draw("")
    return TuneResult(
        time_us, default_us, options_of(configuration), candidates, failed, report.decode(errors="replace")
    )
