#!/usr/bin/env python3
"""Checks and times evtc.nn.experts beside a layer written with grouped_mm. Needs PyTorch, a GPU, and the package.

bench/experts.py                            # 20 layers of published models, forward and in training
bench/experts.py --quick --skip compiled
bench/experts.py gpt-oss olmoe --tokens 1 --tokens 4096 --pass forward
bench/experts.py --tenfold                  # how evtc's time and memory grow with the tokens and the experts
"""

import argparse
import json
import statistics
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

from assembler import share_pytorchs_assembler
from expert_layers import LAYERS, Layer
from expert_trials import Trial, measure, warm_up
from norms import size
from run import require_gpu
from supervisor import supervise
from timing import QUICK, SUSTAINED, THOROUGH

PEERS = ("eager", "compiled")
PASSES = {"forward": False, "training": True}
TENFOLD_LAYERS = ("olmoe", "granite-3b")  # ten times their experts fit in a GPU
REPEATS, QUICK_REPEATS = 100, 10
HEADING = (
    f"{'layer':19}{'tokens':>7}{'experts':>8}  {'pass':9}"
    + "".join(f"{f'{name}, µs':>14}{'MiB':>7}" for name in ("evtc", *PEERS))
    + "  speed"
)


def requested_layers(arguments: argparse.Namespace) -> list[Layer]:
    prefixes = tuple(arguments.layers or (TENFOLD_LAYERS if arguments.tenfold else [""]))
    for prefix in prefixes:
        if not any(layer.name.startswith(prefix) for layer in LAYERS):
            raise ValueError(f"'{prefix}' begins none of {', '.join(layer.name for layer in LAYERS)}")
    named = [layer for layer in LAYERS if layer.name.startswith(prefixes)]
    return [replace(layer, tokens=tokens) for layer in named for tokens in arguments.tokens or [layer.tokens]]


def requested_trials(arguments: argparse.Namespace, layers: Sequence[Layer]) -> list[Trial]:
    peers = [] if arguments.tenfold else [peer for peer in PEERS if peer not in arguments.skip]
    trials = (
        Trial(each, PASSES[name], contender)
        for layer in layers
        for name in arguments.passes or PASSES
        for each in (layer, *(layer.tenfold() if arguments.tenfold else ()))
        for contender in ("evtc", *peers)
    )
    return list(dict.fromkeys(trials))


def label(trial: Trial) -> str:
    layer = trial.layer
    return f"{layer.name:19}{layer.tokens:7}{layer.experts:8}  {'training' if trial.trains else 'forward':9}"


def speed(case: Sequence[Trial]) -> float | None:
    """Over the best peer's. Only right results count."""
    times = {each.contender: each.time_us for each in case if each.status == "ok" and each.time_us}
    own = times.pop("evtc", None)
    return min(times.values()) / own if own and times else None


def case_text(case: Sequence[Trial]) -> str:
    cells = {
        each.contender: f"{each.time_us:14.1f}{(each.peak_bytes or 0) / 2**20:7.0f}" for each in case if each.time_us
    }
    line = label(case[0]) + "".join(cells.get(name, f"{'-':>14}{'-':>7}") for name in ("evtc", *PEERS))
    lead = speed(case)
    faults = [f"    {each.contender}: {each.status}: {each.note}" for each in case if each.status != "ok"]
    return "\n".join([f"{line}{lead:7.2f}" if lead else line, *faults])


def speed_verdict(cases: Sequence[Sequence[Trial]]) -> tuple[list[str], bool]:
    """A summary of each pass, and whether evtc is nowhere slower."""
    lines, leads = [], True
    for name, trains in PASSES.items():
        if speeds := [lead for case in cases if case[0].trains == trains and (lead := speed(case))]:
            losses = sum(lead < 1 for lead in speeds)
            mean = f"geometric mean {statistics.geometric_mean(speeds):.2f} of the best peer's speed"
            lines.append(f"{name}, {len(speeds)} layers: {mean}, {losses} under 1, worst {min(speeds):.2f}")
            leads &= not losses
    return lines, leads


def growth_verdict(layers: Sequence[Layer], trials: Sequence[Trial]) -> tuple[list[str], bool]:
    """The factors by which time and memory grow, and whether none is over 10."""
    figures = {each.case: (each.time_us, each.peak_bytes) for each in trials if each.time_us and each.peak_bytes}
    lines, is_linear = [], True
    for trial in (each for each in trials if each.layer in layers and each.case in figures):
        for what, larger in zip(("tokens", "experts"), trial.layer.tenfold(), strict=True):
            if after := figures.get((larger, trial.trains)):
                time, memory = (new / old for new, old in zip(after, figures[trial.case], strict=True))
                lines.append(f"{label(trial)} ten times the {what}: {time:.2f} times the time, {memory:.2f} the memory")
                is_linear &= round(max(time, memory), 2) <= 10
    return lines, is_linear


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("layers", nargs="*", help="prefixes of the layers' names; by default all")
    parser.add_argument("--tokens", type=size, action="append", help="in place of each layer's own; may be repeated")
    parser.add_argument("--pass", dest="passes", action="append", choices=PASSES, help="by default both")
    parser.add_argument("--skip", action="append", default=[], choices=PEERS, help="leave out a peer")
    parser.add_argument("--quick", action="store_true", help=f"3 rounds without rests, and {QUICK_REPEATS} repeats")
    parser.add_argument("--tenfold", action="store_true", help="evtc alone, also with ten times the tokens or experts")
    parser.add_argument("--output", type=argparse.FileType("w"), help="write a line of JSON for each row as it comes")
    return parser


def main() -> int:
    parser = argument_parser()
    arguments = parser.parse_intermixed_args()
    try:
        layers = requested_layers(arguments)
    except ValueError as error:
        parser.error(str(error))
    wanted = requested_trials(arguments, layers)
    require_gpu(parser)
    share_pytorchs_assembler()
    warm_up(wanted, "cuda")
    method = QUICK if arguments.quick else SUSTAINED if arguments.tenfold else THOROUGH
    repeats = QUICK_REPEATS if arguments.quick else REPEATS

    print(HEADING, flush=True)
    cases: dict[tuple[Layer, bool], list[Trial]] = {}
    for trial in supervise(partial(measure, method, repeats), wanted):
        case = cases.setdefault(trial.case, [])
        case.append(trial)
        if arguments.output:
            print(json.dumps(asdict(trial)), file=arguments.output, flush=True)
        if len(case) == sum(each.case == trial.case for each in wanted):
            print(case_text(case), flush=True)

    trials = [trial for case in cases.values() for trial in case]
    lines, is_met = growth_verdict(layers, trials) if arguments.tenfold else speed_verdict(list(cases.values()))
    own = [trial.status == "ok" for trial in trials if trial.contender == "evtc"]
    steady = (
        f"evtc is right after a change of routing, with the same bits in {repeats} repeats: {sum(own)} of {len(own)}"
    )
    print("", *lines, steady, sep="\n")
    return int(not is_met or any(trial.status != "ok" for trial in trials))


if __name__ == "__main__":
    sys.exit(main())
