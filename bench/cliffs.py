#!/usr/bin/env python3
"""Looks for problems on which evtc is slow. Each is checked, and then timed beside PyTorch's own call, worst first.

bench/cliffs.py --seed 7
bench/cliffs.py --known
bench/cliffs.py --seed 7 --only 31 --only 140 --variant mainloop=wgmma --variant mainloop=mma.sync
"""

import argparse
import json
import os
import statistics
import sys

from random_problems import random_problems
from rows import record
from run import measure_rows, require_gpu
from shapes import PLAIN_PROGRAM, SILU_PROGRAM, SWIGLU_PROGRAM
from supervisor import Row
from workload import DEFAULT_VARIANT, Workload, parse_workload, variant_options

SLOW, MOST_SLOW_SHARE, WORST, WORST_MEAN = 1.25, 0.03, 1.5, 0.85


def _layer(kind: str, activation: str, weight: str, stride: int = 1) -> str:
    taps, groups = int(weight.split("x")[1]), int(activation.split("x")[-1]) // int(weight.split("x")[-1])
    return f"--conv {kind} --input {activation} --filter {weight} --pad {taps // 2} --stride {stride} --groups {groups}"


# Each one's program, its options, and the most time that it may take over the bare product's.
KNOWN = {
    "decode-batch": (SWIGLU_PROGRAM, "--gemm 32x1x24576x4096 --shared-b --dtype bf16", 1.0),
    "depthwise-3x3": (SILU_PROGRAM, _layer("fprop", "128x56x56x144", "144x3x3x1"), 1.0),
    "depthwise-7x7": (SILU_PROGRAM, _layer("fprop", "128x56x56x96", "96x7x7x1"), 0.6),
    "narrow-groups": (SILU_PROGRAM, _layer("fprop", "128x56x56x128", "128x3x3x4"), 1.0),
    "depthwise-wgrad": (PLAIN_PROGRAM, _layer("wgrad", "32x112x112x128", "128x3x3x1", 2), 1.0),
    "stem-wgrad": (PLAIN_PROGRAM, _layer("wgrad", "64x224x224x3", "64x7x7x3", 2), 1.0),
    "thin-dgrad": (PLAIN_PROGRAM, _layer("dgrad", "32x224x224x24", "32x7x7x24"), 1.1),
    "f32-row": (PLAIN_PROGRAM, "--gemm 1x4096x4096 --dtype f32", 1.0),
    "f32-batch": (PLAIN_PROGRAM, "--gemm 4096x64x64x64 --dtype f32", 1.0),
    "unaligned": (SILU_PROGRAM, "--gemm 100000x100x100", 1.1),
}


def known_problems() -> list[Workload]:
    return [parse_workload(name, program, options.split()) for name, (program, options, _) in KNOWN.items()]


def ratio_of(row: Row) -> float:
    return row.time_us / row.bare_us if row.time_us and row.bare_us and row.status == "ok" else float("inf")


def line_of(row: Row) -> str:
    times = f"{ratio_of(row):6.2f} {row.time_us or 0:9.1f} {row.bare_us or 0:9.1f}"
    chosen = row.configuration if row.status == "ok" else f"{row.status}: {row.note}"
    return f"{times}  {row.workload.name:16}{' '.join(row.workload.words)}  {row.variant}: {chosen}"


def verdict(rows: list[Row], are_known: bool) -> tuple[str, bool]:
    """A summary of the default variants, and whether they meet their targets."""
    ratios = {row.workload.name: ratio_of(row) for row in rows if row.variant == DEFAULT_VARIANT}
    if are_known:
        short = [name for name, ratio in ratios.items() if ratio > KNOWN[name][-1]]
        return f"short of their targets: {', '.join(short) or 'none'}", not short
    mean, worst = statistics.geometric_mean(ratios.values()), max(ratios.values())
    slow = sum(ratio > SLOW for ratio in ratios.values())
    text = f"{len(ratios)} problems: geometric mean {mean:.2f} of PyTorch's time, {slow} over {SLOW}, worst {worst:.2f}"
    return text, mean <= WORST_MEAN and slow <= MOST_SLOW_SHARE * len(ratios) and worst <= WORST


def sweep_parser(description: str | None) -> argparse.ArgumentParser:
    """With the options that `sweep` reads."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--variant", action="append", default=[], help="also time NAME=VALUE,..., as in run.py")
    parser.add_argument("--quick", action="store_true", help="3 rounds without rests, in place of 11 with them")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="compilations at once")
    parser.add_argument("--output", type=argparse.FileType("w"), help="write a line of JSON for each row as it comes")
    parser.set_defaults(tenfold=False)
    return parser


def sweep(
    parser: argparse.ArgumentParser, arguments: argparse.Namespace, problems: list[Workload], *peers: str
) -> list[Row]:
    """The rows of each problem's variants and peers, but for the variants that evtc refuses."""
    try:
        variant_options(*arguments.variant)
    except ValueError as error:
        parser.error(str(error))
    if not problems:
        parser.error("that leaves no problem")
    require_gpu(parser)
    wanted = [Row(each, variant) for each in problems for variant in (DEFAULT_VARIANT, *arguments.variant, *peers)]
    rows = []
    for row in measure_rows(arguments, wanted):
        rows += [row] * (row.status != "skipped")
        if arguments.output:
            print(json.dumps(record(row)), file=arguments.output, flush=True)
    return rows


def argument_parser() -> argparse.ArgumentParser:
    parser = sweep_parser(__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--only", type=int, action="append", metavar="NUMBER", help="that problem; may be repeated")
    parser.add_argument("--known", action="store_true", help="the cliffs that have targets, in place of random ones")
    return parser


def main() -> int:
    parser = argument_parser()
    arguments = parser.parse_args()
    problems = known_problems() if arguments.known else random_problems(arguments.seed, arguments.count)
    problems = [each for number, each in enumerate(problems) if not arguments.only or number in arguments.only]
    rows = sweep(parser, arguments, problems)
    defaults = {row.workload: ratio_of(row) for row in rows if row.variant == DEFAULT_VARIANT}
    rows.sort(key=lambda row: (-defaults[row.workload], row.workload.name, ratio_of(row)))
    summary, is_met = verdict(rows, arguments.known)
    print(" ratio  evtc, µs  bare, µs", *map(line_of, rows), summary, sep="\n")
    return int(not is_met or any(row.status != "ok" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
