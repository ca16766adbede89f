#!/usr/bin/env python3
"""Checks and times quantised products beside cuBLAS, cuBLASLt and Humming. Needs PyTorch, a GPU, and the package.

bench/quantized.py                          # every problem, and then each format's costs
bench/quantized.py fp8 gpt-oss --quick
bench/quantized.py weights-16x --skip humming --skip nvfp4 --variant arch=80
bench/quantized.py costs
"""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial

import quantized_costs
from quantized_cases import CASES, PEERS, Case
from quantized_costs import Costs
from quantized_trials import Trial, measure
from quantized_weights import WEIGHTS
from run import require_gpu
from supervisor import supervise
from timing import QUICK, THOROUGH
from workload import DEFAULT_VARIANT, variant_options

CONTENDERS = list(dict.fromkeys(goal.contender for case in CASES for goal in case.goals))
HEADING = f"{'problem':38}{'contender':11}{'µs':>9}{'ratio':>7}  {'to':5}{'target':>7}"
COSTS_HEADING = f"{'weights':11}{'compiles':>9}{'longest, s':>12}{'kept':>7}{'workspace':>11}"


def requested_trials(arguments: argparse.Namespace) -> list[Trial]:
    for prefix in arguments.problems:
        if prefix != "costs" and not any(case.name.startswith(prefix) for case in CASES):
            raise ValueError(f"'{prefix}' is not costs, and begins none of {', '.join(case.name for case in CASES)}")
    variant_options(*arguments.variant)
    trials = (
        Trial(case, goal, variant)
        for case in CASES
        if case.name.startswith(tuple(arguments.problems) or "")
        for goal in case.goals
        if goal.contender not in arguments.skip
        for variant in (DEFAULT_VARIANT, *(() if goal.contender in PEERS else arguments.variant))
    )
    return list(dict.fromkeys(trials))


def ratio_of(trial: Trial, case: Sequence[Trial]) -> float | None:
    """Over its baseline's time. Only right results count."""
    times = {each.key[1:]: each.time_us for each in case if each.status in ("ok", "unchecked")}
    own, baseline = times.get(trial.key[1:]), times.get((trial.goal.baseline, DEFAULT_VARIANT))
    return own / baseline if own and baseline else None


def has_target(trial: Trial) -> bool:
    return trial.variant == DEFAULT_VARIANT and trial.goal.target is not None


def is_short(trial: Trial, case: Sequence[Trial]) -> bool:
    ratio, target = ratio_of(trial, case), trial.goal.target
    return has_target(trial) and not (ratio and target and ratio <= target)


def line_of(trial: Trial, case: Sequence[Trial]) -> str:
    def cell(figure: float | None, width: int, digits: int) -> str:
        return f"{figure:{width}.{digits}f}" if figure else f"{'-':>{width}}"

    goal = trial.goal
    figures = (
        f"{cell(trial.time_us, 9, 1)}{cell(ratio_of(trial, case), 7, 3)}  {goal.baseline:5}{cell(goal.target, 7, 2)}"
    )
    remarks = [trial.variant] * (trial.variant != DEFAULT_VARIANT) + ["short"] * is_short(trial, case)
    remarks += [f"{trial.status}: {trial.note}"] if trial.note else []
    return "  ".join([f"{trial.case.name:38}{goal.contender:11}{figures}", *remarks])


def costs_line(costs: Costs) -> str:
    if costs.status != "ok":
        return f"{costs.weights:11}{costs.status}: {costs.note}"
    figures = f"{costs.compiles:9}{costs.compile_seconds:12.2f}{costs.kept:7.3f}{costs.workspace:11.3f}"
    return f"{costs.weights:11}{figures}" + (f"  short: {', '.join(costs.missed)}" if costs.missed else "")


def timed_cases(wanted: list[Trial], is_quick: bool) -> Iterator[list[Trial]]:
    """Each case's trials as soon as all are settled, in the order in which they were wanted."""
    settled: dict[tuple[Case, str, str], Trial] = {}
    for trial in supervise(partial(measure, QUICK if is_quick else THOROUGH), wanted):
        settled[trial.key] = trial
        keys = [each.key for each in wanted if each.case == trial.case]
        if all(key in settled for key in keys):
            yield [settled[key] for key in keys]


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", nargs="*", help="prefixes of the problems' names, or costs; by default all")
    skippable = list(dict.fromkeys([*CONTENDERS, *WEIGHTS]))
    parser.add_argument("--skip", action="append", default=[], choices=skippable, help="leave out a contender")
    parser.add_argument("--variant", action="append", default=[], help="also time NAME=VALUE,..., as in run.py")
    parser.add_argument("--quick", action="store_true", help="3 rounds without rests, in place of 11 with them")
    parser.add_argument("--output", type=argparse.FileType("w"), help="write a line of JSON for each row as it comes")
    return parser


def main() -> int:
    parser = argument_parser()
    arguments = parser.parse_intermixed_args()
    try:
        wanted = requested_trials(arguments)
    except ValueError as error:
        parser.error(str(error))
    require_gpu(parser)
    met: list[bool] = []
    statuses = set()

    def report(row: Trial | Costs, line: str) -> None:
        statuses.add(row.status)
        print(line, flush=True)
        if arguments.output:
            print(json.dumps(asdict(row)), file=arguments.output, flush=True)

    if wanted:
        print(HEADING, flush=True)
    for case in timed_cases(wanted, arguments.quick):
        for trial in case:
            report(trial, line_of(trial, case))
        met += [not is_short(trial, case) for trial in case if has_target(trial)]
    if not arguments.problems or "costs" in arguments.problems:
        print(COSTS_HEADING, flush=True)
        for weights in (each for each in WEIGHTS if each not in arguments.skip):
            (costs,) = supervise(quantized_costs.measure, [Costs(weights)])  # a process each, with nothing compiled
            report(costs, costs_line(costs))
            met.append(costs.status == "ok" and not costs.missed)
    print(f"\ntargets met: {sum(met)} of {len(met)}")
    return int(not all(met) or bool(statuses & {"wrong", "failed"}))


if __name__ == "__main__":
    sys.exit(main())
