#!/usr/bin/env python3
"""Times the GEMMs of the model shapes with the option invariant, beside their usual kernels, worst first.

bench/invariance.py
bench/invariance.py llama --quick
"""

import statistics
import sys

from cliffs import sweep, sweep_parser
from problems import Gemm
from shapes import load_shapes
from supervisor import Row
from workload import DEFAULT_VARIANT, Workload

VARIANT, TARGET = "invariant", 1.15


def ratios_of(rows: list[Row]) -> dict[Workload, float]:
    """Infinite, for want of right results."""
    times = {row.key: row.time_us for row in rows if row.status == "ok" and row.time_us}
    pairs = {
        row.workload: (times.get((row.workload, VARIANT)), times.get((row.workload, DEFAULT_VARIANT))) for row in rows
    }
    return {workload: own / usual if own and usual else float("inf") for workload, (own, usual) in pairs.items()}


def line_of(row: Row, ratio: float) -> str:
    chosen = row.configuration if row.status == "ok" else f"{row.status}: {row.note}"
    return f"{ratio:6.2f} {row.time_us or 0:9.1f}  {row.workload.name:22}{row.variant}: {chosen}"


def main() -> int:
    parser = sweep_parser(__doc__)
    parser.add_argument("shapes", nargs="*", help="prefixes of names in bench/shapes/models.txt; by default all")
    arguments = parser.parse_intermixed_args()
    arguments.variant.append(VARIANT)
    try:
        shapes = [each for each in load_shapes("models", arguments.shapes) if isinstance(each.problem, Gemm)]
    except ValueError as error:
        parser.error(str(error))
    rows = sweep(parser, arguments, shapes)
    ratios = ratios_of(rows)
    rows.sort(key=lambda row: (-ratios[row.workload], row.workload.name))
    mean, worst = statistics.geometric_mean(ratios.values()), max(ratios.values())
    print(" ratio        µs", *(line_of(row, ratios[row.workload]) for row in rows), sep="\n")
    print(
        f"{len(ratios)} shapes: geometric mean {mean:.2f} of the usual time, worst {worst:.2f}; the target is {TARGET}"
    )
    return int(mean > TARGET or any(row.status != "ok" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
