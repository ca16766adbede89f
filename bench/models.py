#!/usr/bin/env python3
"""Times whole models under torch.compile, with and without evtc. Needs evtc, transformers, timm and torchvision.

bench/models.py --output models.jsonl
bench/models.py llama --pass training --contender evtc-reduce-overhead --profile --report
bench/models.py further --jobs 4
bench/models.py all --toy --device cpu --force --contender evtc-default
"""

import argparse
import contextlib
import dataclasses
import importlib.util
import json
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import torch
from assembler import share_pytorchs_assembler
from model_contender import COMPILERS, Failure, Remote, Trial
from models_under_test import FURTHER, INFERENCE, MAIN, MODELS, TRAINING, TRAINING_STEPS, Setting

GROUPS = {"main": MAIN, "further": FURTHER, "all": MODELS}
COMPARED_STEPS = {INFERENCE: 4, TRAINING: TRAINING_STEPS}  # a CUDA graph is replayed from the third on
TOLERANCE_OF_A_LOSS, TOLERANCE_OF_LOGITS = 0.01, 0.02
ROUNDS, SECONDS_IN_A_TURN, PROFILED_STEPS = 4, 0.3, 10
SLOWEST_FIRST_CALL = 1.2  # of Inductor's
TARGETS_MODE = "reduce-overhead"


@dataclass
class Row:
    model: str
    direction: str
    contender: str
    status: str = "pending"  # then ok, unchecked, wrong or failed
    note: str = ""
    first_call_s: float | None = None
    step_ms: float | None = None
    peak_bytes: int | None = None
    deviation: float | None = None
    losses: list[float] = field(default_factory=list)
    report: str = ""
    profile: str = ""


Case = dict[str, Row]  # of one model and pass, by contender


def deviation(results: list[Any], reference: list[Any]) -> float:
    """The largest difference in any step, as a share of that step's largest value. NaN counts as infinite."""
    shares = [
        float(abs(ours - theirs).max() / abs(theirs).max()) for ours, theirs in zip(results, reference, strict=True)
    ]
    return max(share if share == share else float("inf") for share in shares)


class Run:
    """Of a few cases, whose contenders are alive together. A row is written again whenever more is known of it."""

    def __init__(self, options: argparse.Namespace, stack: contextlib.ExitStack, cases: list[Case]) -> None:
        self._options, self._cases = options, cases
        self._rows = [row for case in cases for row in case.values()]
        self._remotes: dict[int, Remote] = {}
        self._references: dict[tuple[str, str], list[Any]] = {}
        for row in self._rows:
            is_liger = row.contender == "liger"
            setting = Setting(options.device, options.toy, row.direction == TRAINING, options.dropout, is_liger)
            trial = Trial(row.model, row.contender, setting, options.force, options.report)
            remote = Remote(trial, options.warm, options.timeout)
            self._remotes[id(row)] = stack.enter_context(contextlib.closing(remote))

    @contextlib.contextmanager
    def _asking(self, row: Row) -> Iterator[Remote]:
        try:
            yield self._remotes[id(row)]
        except Failure as failure:
            row.status, row.note = "failed", str(failure)
            self._write(row)

    def _write(self, row: Row) -> None:
        options = self._options
        setting = {name: getattr(options, name) for name in ("device", "toy", "force", "warm", "jobs", "dropout")}
        if options.output:
            line = json.dumps(dataclasses.asdict(row) | setting | {"gpu": options.gpu, "torch": torch.__version__})
            options.output.write(f"{line}\n")
            options.output.flush()

    def _start(self, row: Row) -> None:
        with self._asking(row) as remote:
            steps = min(COMPARED_STEPS[row.direction], self._options.steps)
            row.first_call_s, row.peak_bytes, results = remote.call("start", steps)
            row.losses = [float(result) for result in results if not result.ndim]
            if row.contender == "eager":
                self._references[row.model, row.direction] = results
            if reference := self._references.get((row.model, row.direction)):
                row.deviation = deviation(results, reference)
                is_right = row.deviation <= (TOLERANCE_OF_A_LOSS if row.losses else TOLERANCE_OF_LOGITS)
                row.status = "ok" if is_right else "wrong"
            else:
                row.status, row.note = "unchecked", "eager mode failed"
            row.report = remote.call("report")
            self._write(row)
            print(f"{row.model}, {row.direction}, {row.contender}: {row.first_call_s:.1f} s", file=sys.stderr)

    def _time(self, case: Case) -> None:
        """Each turn follows an untimed one, or the GPU's power limit would slow it by what the last contender drew."""
        rounds, seconds, profiled = (1, 0, 1) if self._options.toy else (ROUNDS, SECONDS_IN_A_TURN, PROFILED_STEPS)
        times: dict[str, list[float]] = {name: [] for name in case}
        for number in range(rounds):
            rivals = [row for row in _alive(case.values()) if row.contender != "eager" or not number]
            for row in rivals[:: (-1) ** number]:
                with self._asking(row) as remote:
                    steps = max(1, round(seconds / remote.call("step_seconds", 1)))
                    remote.call("step_seconds", steps)
                    times[row.contender].append(remote.call("step_seconds", steps))
        for row in _alive(case.values()):
            with self._asking(row) as remote:
                row.step_ms = 1e3 * statistics.median(times[row.contender])
                row.profile = remote.call("profile", profiled) if self._options.profile else ""
                self._write(row)

    def finished(self) -> Iterator[Case]:
        for row in self._rows:  # no first call is timed while models are still being built
            with self._asking(row) as remote:
                remote.answer()
        with ThreadPoolExecutor(self._options.jobs) as pool:
            for is_eager in (True, False):
                list(
                    pool.map(self._start, [row for row in _alive(self._rows) if (row.contender == "eager") == is_eager])
                )
        for case in self._cases:
            self._time(case)
            for row in case.values():
                self._remotes[id(row)].close()  # the next case needs the memory
            yield case


def _alive(rows: Any) -> list[Row]:
    return [row for row in rows if row.status != "failed"]


def misses(case: Case, judges_first_calls: bool) -> list[str]:
    """Where evtc falls short of Inductor in the same mode."""
    found = []
    for name, (uses_evtc, mode) in COMPILERS.items():
        ours, theirs = case.get(name), case.get(mode)
        if not (uses_evtc and ours and theirs and ours.step_ms and theirs.step_ms):
            continue
        target = MODELS[ours.model].targets.get(ours.direction, 1.0) if mode == TARGETS_MODE else 1.0
        if theirs.step_ms / ours.step_ms < target:
            found.append(f"{name} is not {target:g} times as fast as {mode}")
        if (ours.peak_bytes or 0) > (theirs.peak_bytes or 0):
            found.append(f"{name} holds more memory than {mode}")
        if judges_first_calls and (ours.first_call_s or 0) > SLOWEST_FIRST_CALL * (theirs.first_call_s or 0):
            found.append(f"{name}'s first call takes over {SLOWEST_FIRST_CALL} times that of {mode}")
    return found


def _cell(value: float | None, width: int, form: str) -> str:
    return " " * width if value is None else f"{value:{width}{form}}"


def print_case(case: Case) -> None:
    title = f"{case['eager'].model}, {case['eager'].direction}"
    for name, row in case.items():
        for text in filter(None, (row.report, row.profile)):
            print(f"{title}, {name}:\n{text}\n")
    peers = [name for name, (uses_evtc, _) in COMPILERS.items() if name in case and not uses_evtc] or ["eager"]
    speeds = "".join(f"{'over ' + peer:>22}" for peer in peers)
    print(f"{title:26}{'first call, s':>14}{'step, ms':>10}{speeds}{'peak, GB':>10}{'deviation':>11}")
    for name, row in case.items():
        ratios = [(case[peer].step_ms or 0) / row.step_ms or None if row.step_ms else None for peer in peers]
        figures = _cell(row.first_call_s, 14, ".1f") + _cell(row.step_ms, 10, ".2f")
        figures += "".join(_cell(ratio, 22, ".3f") for ratio in ratios)
        figures += _cell(row.peak_bytes and row.peak_bytes / 1e9, 10, ".2f") + _cell(row.deviation, 11, ".1e")
        losses = f"loss {row.losses[0]:.4f} to {row.losses[-1]:.4f}" if row.losses else ""
        print(f"{name:26}{figures}   {row.status}  {row.note or losses}".rstrip(), flush=True)


def _positive(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def parse_options(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"{', '.join([*GROUPS, *MODELS])}; by default main")
    parser.add_argument("--pass", dest="directions", action="append", choices=COMPARED_STEPS)
    parser.add_argument("--contender", action="append", choices=[*COMPILERS, "liger"], help="by default the model's")
    parser.add_argument("--output", type=argparse.FileType("a"), help="add a line of JSON for each result as it comes")
    parser.add_argument("--timeout", type=_positive, default=300, help="seconds for a contender's compared steps")
    parser.add_argument("--jobs", type=_positive, default=1, help="contenders that compile at once")
    parser.add_argument("--steps", type=_positive, default=TRAINING_STEPS, help="the most to compare")
    parser.add_argument("--device", default="cuda", choices=("cuda", "cpu"))
    parser.add_argument("--dropout", type=float, default=0.0, help="of text; contenders then draw different masks")
    parser.add_argument("--toy", action="store_true", help="tiny models, to try the script")
    parser.add_argument("--force", action="store_true", help="have evtc take every product")
    parser.add_argument("--warm", action="store_true", help="use your caches, not empty ones")
    parser.add_argument("--report", action="store_true", help="print what evtc fused")
    parser.add_argument("--profile", action="store_true", help="print the time of each kernel")
    options = parser.parse_args(arguments)
    for name in set(options.models) - {*MODELS, *GROUPS}:
        parser.error(f"there is no model {name!r}; there are {', '.join([*GROUPS, *MODELS])}")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    options.gpu = torch.cuda.get_device_name() if options.device == "cuda" else None
    return options


def cases_of(options: argparse.Namespace) -> list[Case]:
    has_liger = options.device == "cuda" and bool(importlib.util.find_spec("liger_kernel"))
    cases = []
    for model in dict.fromkeys(name for given in options.models or ["main"] for name in GROUPS.get(given, [given])):
        names = ["eager", *(options.contender or MODELS[model].contenders)]
        if "liger" in names and not (has_liger and "liger" in MODELS[model].contenders):
            print(f"{model}: liger is left out. It needs liger-kernel, a GPU, and llama or qwen3-moe", file=sys.stderr)
            names = [name for name in names if name != "liger"]
        for direction in dict.fromkeys(options.directions or MODELS[model].targets):
            cases.append({name: Row(model, direction, name) for name in names})
    return cases


def batches(cases: list[Case], jobs: int) -> Iterator[list[Case]]:
    """Each has as many cases as it takes to keep the jobs busy."""
    batch: list[Case] = []
    for case in cases:
        batch.append(case)
        if case is cases[-1] or sum(len(each) - 1 for each in batch) >= jobs:
            yield batch
            batch = []


def main(arguments: list[str] | None = None) -> int:
    options, is_fine = parse_options(arguments), True
    share_pytorchs_assembler()
    for batch in batches(cases_of(options), options.jobs):
        with contextlib.ExitStack() as stack:
            for case in Run(options, stack, batch).finished():
                print_case(case)
                missed = [] if options.toy else misses(case, options.jobs == 1 and not options.warm)
                print("".join(f"missed: {each}\n" for each in missed), flush=True)
                is_fine &= not missed and all(row.status == "ok" for row in case.values())
    return 0 if is_fine else 1


if __name__ == "__main__":
    sys.exit(main())
