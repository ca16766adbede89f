#!/usr/bin/env python3
"""Times evtc beside the bare product of cuBLAS or cuDNN, and its peers. Needs PyTorch, a GPU, and the package.

bench/run.py
bench/run.py --peers --publish
bench/run.py plain-4096 short-k --variant tile=128x192x64,schedule=pingpong --variant cluster=2
bench/run.py conv-late conv-gate --input 32x14x14x256 --filter 256x3x3x256
bench/run.py mine.evt --gemm 4096x4096x1024 --gemm 4096x4096x2048 --dtype bf16
bench/run.py --shapes fitting --configs --quick --skip cluster=2 --output timings.json
"""

import argparse
import json
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from configurations import configuration_variants
from problems import Gemm
from publish import publish
from results import UNPUBLISHABLE, Json, entries_of
from rows import COLUMNS, print_line, print_row, record
from shapes import list_names, load_shapes
from supervisor import Row, supervise
from tables import summary
from workload import (
    COMPILED_PEERS,
    DEFAULT_VARIANT,
    SETTINGS,
    Workload,
    load_workload,
    tenfold,
    variant_options,
    workload_names,
)

if TYPE_CHECKING:  # what needs PyTorch is imported late, so that the help and mistakes in the options do not
    from machine import Machine

PROBLEM_OPTIONS = (
    "--dtype",
    "--layout-a",
    "--layout-b",
    "--conv",
    "--input",
    "--filter",
    "--pad",
    "--stride",
    "--dilation",
    "--groups",
)


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", help="names from bench/workloads (by default all), or files")
    parser.add_argument(
        "--shapes", metavar="LIST", help=f"time plain products: {', '.join(list_names())} or a file; names are prefixes"
    )
    parser.add_argument("--peers", action="store_true", help="also time eager, compiled and the vendor's fused call")
    parser.add_argument("--tenfold", action="store_true", help="also time each with ten times its m")
    parser.add_argument("--configs", action="store_true", help="also time every configuration that evtc lists")
    parser.add_argument(
        "--skip", action="append", default=[], metavar="PATTERN", help="leave out variants and peers that match"
    )
    parser.add_argument("--quick", action="store_true", help="3 rounds without rests, in place of 11 with them")
    parser.add_argument(
        "--variant", action="append", default=[], help=f"also time NAME=VALUE,... from: {', '.join(SETTINGS)}"
    )
    parser.add_argument("--gemm", action="append", help="MxNxK or LxMxNxK in place of the workloads'; may be repeated")
    for option in PROBLEM_OPTIONS:
        parser.add_argument(option, dest=option, metavar="VALUE", help="in place of the workloads'")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="compilations at once; 1 times them exactly")
    parser.add_argument("--json", action="store_true", help="print JSON, and send the table to standard error")
    parser.add_argument("--output", type=Path, metavar="FILE", help="write that JSON to a file, as results come in")
    parser.add_argument("--publish", action="store_true", help="then merge the run into the stored results and docs/")
    return parser


def suits(name: str, arguments: argparse.Namespace) -> bool:
    """Sizes for one kind of problem leave out the workloads of the other."""
    is_gemm = isinstance(load_workload(name).problem, Gemm)
    return not (getattr(arguments, "--input") or getattr(arguments, "--conv") if is_gemm else arguments.gemm)


def problem_overrides(arguments: argparse.Namespace) -> list[list[str]]:
    shared = [f"{option}={value}" for option in PROBLEM_OPTIONS if (value := getattr(arguments, option))]
    return [[*shared, f"--gemm={gemm}"] for gemm in arguments.gemm] if arguments.gemm else [shared]


def requested_workloads(arguments: argparse.Namespace) -> list[Workload]:
    overrides = problem_overrides(arguments)
    if arguments.shapes:
        if any(overrides):
            raise ValueError("a list of shapes states its own problems")
        return load_shapes(arguments.shapes, arguments.workloads)
    names = arguments.workloads or [name for name in workload_names() if suits(name, arguments)]
    return [load_workload(name, words) for name in names for words in overrides]


def requested_rows(arguments: argparse.Namespace, workloads: list[Workload], machine: "Machine") -> list[Row]:
    from peers import peers_of

    def rows_of(workload: Workload) -> list[Row]:
        others = list(arguments.variant)
        if arguments.configs:
            others += configuration_variants(workload, machine.arch, machine.processors)
        if arguments.peers:
            others += peers_of(workload)
        kept = [variant for variant in others if not any(re.search(pattern, variant) for pattern in arguments.skip)]
        return [Row(workload, variant) for variant in dict.fromkeys([DEFAULT_VARIANT, *kept])]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return [row for rows in pool.map(rows_of, dict.fromkeys(workloads)) for row in rows]


def suite_of(arguments: argparse.Namespace) -> str | None:
    """The table in docs/ that this run may go into."""
    if arguments.shapes:
        return "models" if arguments.shapes == "models" and not arguments.tenfold else None
    if any(problem_overrides(arguments)) or not set(arguments.workloads) <= set(workload_names()):
        return None
    return "tenfold" if arguments.tenfold else "workloads"


def measure_rows(arguments: argparse.Namespace, rows: list[Row]) -> Iterator[Row]:
    from assembler import share_pytorchs_assembler
    from measure import measure
    from timing import QUICK, SUSTAINED, THOROUGH
    from warm_up import warm_up

    if compiled := [row for row in rows if row.variant in COMPILED_PEERS]:
        share_pytorchs_assembler()
        warm_up(compiled)
    method = QUICK if arguments.quick else SUSTAINED if arguments.tenfold else THOROUGH
    with tempfile.TemporaryDirectory(prefix="evtc-bench-") as empty_cache:
        os.environ["EVTC_CACHE_DIR"] = empty_cache
        yield from supervise(partial(measure, max(arguments.jobs, 1), method), rows)


def new_run(arguments: argparse.Namespace, machine: "Machine") -> Json:
    return {
        "suite": suite_of(arguments),
        "machine": asdict(machine),
        "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        **{option: getattr(arguments, option) for option in ("quick", "configs", "jobs")},
        "results": [],
    }


def save(run: Json, path: Path | None) -> None:
    if path:
        path.write_text(json.dumps(run, indent=1))


def require_gpu(parser: argparse.ArgumentParser) -> "Machine":
    try:
        from machine import find_machine
    except ModuleNotFoundError as error:
        parser.exit(3, f"{error}: the benchmark needs PyTorch, built for CUDA\n")
    machine = find_machine()
    if not machine:
        parser.exit(3, "PyTorch finds no GPU\n")
    print(f"{machine.gpu}, PyTorch {machine.pytorch}", file=sys.stderr)
    return machine


def prepare(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> tuple[Json, list[Row]]:
    variant_options(*arguments.variant)
    workloads = requested_workloads(arguments)
    if arguments.tenfold:
        workloads = [each for workload in workloads for each in (workload, tenfold(workload))]
    if arguments.publish and not suite_of(arguments):
        raise ValueError(UNPUBLISHABLE)
    machine = require_gpu(parser)
    run = new_run(arguments, machine)
    save(run, arguments.output)
    return run, requested_rows(arguments, workloads, machine)


def main() -> int:
    parser = argument_parser()
    arguments = parser.parse_intermixed_args()
    try:
        run, rows = prepare(parser, arguments)
    except (ValueError, OSError, re.error) as error:
        parser.error(str(error))

    table = sys.stderr if arguments.json else sys.stdout
    print_line(COLUMNS, table)
    unsettled = Counter(row.workload for row in rows)
    for row in measure_rows(arguments, rows):
        print_row(row, table)
        run["results"].append(record(row))
        unsettled[row.workload] -= 1
        if not unsettled[row.workload]:
            save(run, arguments.output)
    if arguments.json:
        print(json.dumps(run, indent=1))
    if kind := run["suite"] or (arguments.shapes and "models"):
        print("", *summary(kind, entries_of(run)), sep="\n", file=table)
    if arguments.publish:
        try:
            publish([run])
        except (ValueError, OSError) as error:
            parser.error(str(error))
    return int(any(each["status"] in ("wrong", "failed") for each in run["results"]))


if __name__ == "__main__":
    sys.exit(main())
