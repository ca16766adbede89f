#!/usr/bin/env python3
"""Checks RMS norm, layer norm and softmax over many sizes, and times them beside torch.compile or a copy, worst first.

bench/norms.py                  # after a product, beside torch.compile
bench/norms.py --all            # every program at every size, where by default they take turns
bench/norms.py --program softmax --rows 1 --rows 16 --columns 50257 --autotune
bench/norms.py --alone          # the kernel of rows by itself, beside a copy
"""

import argparse
import math
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from cliffs import sweep, sweep_parser
from problems import extents_text
from shapes import ROUNDED_NORMS, ROW_PROGRAMS
from supervisor import Row
from workload import DEFAULT_VARIANT, PEERS, Workload, parse_workload

ROWS = (1, 16, 333, 4096, 65536)
COLUMNS = (64, 257, 768, 2048, 2560, 4099, 16384, 65536)
TERMS = 768
MOST_ELEMENTS = 1 << 30  # each contender has three sets of outputs, and some have the product in f32 besides
ELEMENTS_ALONE = 1 << 26  # several times what the L2 cache holds
BYTES = {"bf16": 2, "f32": 4}  # of the types in which a product's kernel leaves its rows
LEAST_SHARE_OF_COPY = 0.85


def problems_after_products(
    programs: Sequence[str], rows: Sequence[int], columns: Sequence[int], k: int, take_turns: bool
) -> list[Workload]:
    """Programs that take turns each meet every height and every width, given enough of the other."""
    return [
        parse_workload(
            name, (ROW_PROGRAMS | ROUNDED_NORMS)[name], [f"--gemm={extents_text((m, n, k))}", "--dtype=bf16"]
        )
        for down, m in enumerate(rows)
        for across, n in enumerate(columns)
        for name in ([programs[(down + across) % len(programs)]] if take_turns else programs)
        if max(m * n, m * k, n * k) <= MOST_ELEMENTS
    ]


def problems_alone(programs: Sequence[str], rows: Sequence[int], columns: Sequence[int]) -> list[Workload]:
    """With k = 0 there is no product to compute, so C stands for what its kernel would have stored.

    Fusing is off, or narrow rows would still go to the product's kernel.
    """
    return [
        parse_workload(
            f"{name}-alone",
            ROW_PROGRAMS[name].replace(b"accum", b"accum + C"),
            [f"--gemm={extents_text((m, n, 0))}", "--dtype=bf16", f"--type=C={stored}", "--fuse=none"],
        )
        for n in columns
        for m in rows or [max(ELEMENTS_ALONE // n, 1)]
        for name in programs
        for stored in BYTES
        if m * n <= MOST_ELEMENTS
    ]


@dataclass(frozen=True)
class Contest:
    own: Row
    peer: Row

    @property
    def is_alone(self) -> bool:
        return self.peer.variant == "copy"

    def bytes_moved(self, row: Row) -> int:
        """The least possible: each element is read once and written once, by the copy in the type that it has."""
        read = BYTES[dict(row.workload.types)["C"]]
        written = read if row is self.peer else BYTES[row.workload.dtype]
        return math.prod(row.workload.problem.accum_shape) * (read + written)

    @property
    def speed(self) -> float:
        """Over the peer's, or 0 for want of right results. A peer's are not checked where that needs slabs."""
        own, peer = self.own, self.peer
        if own.status != "ok" or peer.status not in ("ok", "unchecked") or not own.time_us or not peer.time_us:
            return 0
        return peer.time_us / own.time_us * (self.bytes_moved(own) / self.bytes_moved(peer) if self.is_alone else 1)

    def figure(self, row: Row) -> float:
        return self.bytes_moved(row) / row.time_us / 1000 if self.is_alone and row.time_us else row.time_us or 0

    def __str__(self) -> str:
        own, workload = self.own, self.own.workload
        faults = [f"{row.variant} is {row.status}: {row.note}" for row in (own, self.peer) if not self.speed]
        details = "; ".join(faults) or f"{own.variant}: {own.configuration or 'no product'}"
        figures = f"{self.speed:6.2f} {self.figure(own):11.1f} {self.figure(self.peer):11.1f}"
        return f"{figures}  {workload.name:18}{' '.join(workload.words)}  {details}"


def contests_of(rows: list[Row]) -> list[Contest]:
    """One for each of evtc's rows, worst first."""
    peers = {row.workload: row for row in rows if row.variant in PEERS}
    contests = [Contest(row, peers[row.workload]) for row in rows if row.variant not in PEERS]
    defaults = {each.own.workload: each.speed for each in contests if each.own.variant == DEFAULT_VARIANT}
    return sorted(contests, key=lambda each: defaults[each.own.workload])


def verdict(contests: list[Contest]) -> tuple[str, bool]:
    """A summary of the default variants, and whether they meet their target."""
    speeds = [each.speed for each in contests if each.own.variant == DEFAULT_VARIANT]
    least, peer = (LEAST_SHARE_OF_COPY, "a copy's rate") if contests[0].is_alone else (1, "torch.compile's speed")
    short = sum(speed < least for speed in speeds)
    text = f"{len(speeds)} problems: median {statistics.median(speeds):.2f} of {peer}, {short} under {least}"
    return f"{text}, worst {min(speeds):.2f}", not short and all(each.speed for each in contests)


def size(text: str) -> int:
    if not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text} is not a positive size")
    return int(text)


def argument_parser() -> argparse.ArgumentParser:
    parser = sweep_parser(__doc__)
    parser.add_argument("--program", action="append", choices=ROW_PROGRAMS, help="by default all; may be repeated")
    parser.add_argument("--rows", type=size, action="append", default=[], help=f"in place of {ROWS}; may be repeated")
    parser.add_argument("--columns", type=size, action="append", help=f"in place of {COLUMNS}; may be repeated")
    parser.add_argument("--k", type=size, default=TERMS, help="the product's terms")
    parser.add_argument("--all", action="store_true", help="every program at every size, as --program implies")
    parser.add_argument("--rounded", action="store_true", help="have the norms round the product, as PyTorch does")
    peer = parser.add_mutually_exclusive_group()
    peer.add_argument("--autotune", action="store_true", help="torch.compile at max-autotune, which takes minutes")
    peer.add_argument("--alone", action="store_true", help="with no product, in bytes per second beside a copy")
    return parser


def main() -> int:
    parser = argument_parser()
    arguments = parser.parse_args()
    programs, columns = arguments.program or list(ROW_PROGRAMS), arguments.columns or COLUMNS
    if arguments.alone:
        problems, peer = problems_alone(programs, arguments.rows, columns), "copy"
    else:
        if arguments.rounded:
            programs = [f"rounded-{name}" if f"rounded-{name}" in ROUNDED_NORMS else name for name in programs]
        take_turns = not arguments.all and not arguments.program
        problems = problems_after_products(programs, arguments.rows or ROWS, columns, arguments.k, take_turns)
        peer = "compiled" if arguments.autotune else "untuned"
    contests = contests_of(sweep(parser, arguments, problems, peer))
    summary, is_met = verdict(contests)
    heading = " share  evtc, GB/s  copy, GB/s" if arguments.alone else " speed    evtc, µs    peer, µs"
    print(heading, *contests, summary, sep="\n")
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
