"""The problem that a workload's options state: a GEMM or a convolution."""

import argparse
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plans import Described

from evtc._arrays import dense_strides

Shape = tuple[int, ...]


def parse_extents(text: str, counts: Sequence[int]) -> Shape:
    parts = text.lower().split("x")
    if len(parts) not in counts or not all(part.isdecimal() and 0 < int(part) < 2**31 for part in parts):
        raise ValueError(f"'{text}' is not {' or '.join(map(str, counts))} positive sizes joined by x")
    return tuple(map(int, parts))


def extents_text(shape: Shape) -> str:
    return "x".join(map(str, shape))


@dataclass(frozen=True)
class Gemm:
    sizes: Shape  # m, n and k, after the batch size if there is one
    layout_a: str
    layout_b: str
    shares_b: bool = False  # among the batches

    def __str__(self) -> str:
        return extents_text(self.sizes)

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.sizes)

    @property
    def terms(self) -> int:
        """In the sum for one element."""
        return self.sizes[-1]

    @property
    def accum_shape(self) -> Shape:
        return self.sizes[:-1]

    @property
    def matrix_sizes(self) -> Shape:
        """How many matrices accum is, and their rows and columns."""
        return math.prod(self.sizes[:-3]), *self.sizes[-3:-1]

    def operand(self, name: str, type_name: str, rows: int, columns: int, layout: str) -> Described:
        batch = () if self.shares_b and name == "B" else self.sizes[:-3]
        strides = [rows * columns] * len(batch) + ([columns, 1] if layout == "row" else [1, rows])
        return Described(name, type_name, (*batch, rows, columns), tuple(strides))

    def operands(self, type_name: str) -> list[Described]:
        m, n, k = self.sizes[-3:]
        return [self.operand("A", type_name, m, k, self.layout_a), self.operand("B", type_name, k, n, self.layout_b)]

    def options(self) -> dict[str, Any]:
        return {}


@dataclass(frozen=True)
class Convolution:
    """As PyTorch has it: a correlation, padded alike before and after."""

    kind: str
    input: Shape
    filter: Shape
    pad: Shape
    stride: Shape
    dilation: Shape
    groups: int

    def __str__(self) -> str:
        return f"{self.kind} {extents_text(self.input)}"

    @property
    def output(self) -> Shape:
        axes = zip(self.input[1:-1], self.filter[1:-1], self.pad, self.stride, self.dilation, strict=True)
        pixels = ((size + 2 * pad - gap * (taps - 1) - 1) // step + 1 for size, taps, pad, step, gap in axes)
        return self.input[0], *pixels, self.filter[0]

    @property
    def shapes(self) -> tuple[Shape, Shape, Shape]:
        """Of A, B and accum."""
        x, w, y = self.input, self.filter, self.output
        return {"fprop": (x, w, y), "dgrad": (y, w, x), "wgrad": (y, x, w)}[self.kind]

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.output) * math.prod(self.filter[1:])

    @property
    def terms(self) -> int:
        """In the sum for one element, on average."""
        return max(self.flops // 2 // math.prod(self.accum_shape), 1)

    @property
    def accum_shape(self) -> Shape:
        return self.shapes[2]

    @property
    def matrix_sizes(self) -> Shape:
        """How many matrices accum is, and their rows and columns."""
        first, *middle, last = self.accum_shape
        if self.kind == "wgrad":
            return self.groups, first // self.groups, math.prod(middle) * last
        return self.groups, first * math.prod(middle), last // self.groups

    def operands(self, type_name: str) -> list[Described]:
        return [
            Described(name, type_name, shape, dense_strides(shape))
            for name, shape in zip("AB", self.shapes[:2], strict=True)
        ]

    def options(self) -> dict[str, Any]:
        options = {"kind": self.kind, "groups": self.groups, "stride": self.stride, "dilation": self.dilation}
        open_shape = {"dgrad": {"input_shape": self.input}, "wgrad": {"filter_shape": self.filter}}
        return {**options, "padding": self.pad, **open_shape.get(self.kind, {})}


Problem = Gemm | Convolution


def add_problem_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gemm")
    parser.add_argument("--layout-a", type=str.lower, choices=("row", "col"), default="row")
    parser.add_argument("--layout-b", type=str.lower, choices=("row", "col"), default="col")
    parser.add_argument("--shared-b", action="store_true")
    parser.add_argument("--conv", type=str.lower, choices=("fprop", "dgrad", "wgrad"))
    parser.add_argument("--input")
    parser.add_argument("--filter")
    for option, default in (("--pad", "0"), ("--stride", "1"), ("--dilation", "1"), ("--groups", "1")):
        parser.add_argument(option, default=default)


def parse_by_axis(option: str, text: str, rank: int, least: int) -> Shape:
    parts = text.split(",")
    if len(parts) not in (1, rank) or not all(part.isdecimal() and least <= int(part) < 2**31 for part in parts):
        raise ValueError(f"{option} takes a whole number of {least} or more, or one for each axis, not '{text}'")
    return tuple(map(int, parts)) * (rank // len(parts))


def parse_convolution(parsed: argparse.Namespace) -> Convolution:
    if not parsed.input or not parsed.filter:
        raise ValueError("--conv needs --input and --filter")
    activation = parse_extents(parsed.input, [3, 4, 5])
    rank = len(activation) - 2
    convolution = Convolution(
        parsed.conv,
        activation,
        parse_extents(parsed.filter, [len(activation)]),
        parse_by_axis("--pad", parsed.pad, rank, 0),
        parse_by_axis("--stride", parsed.stride, rank, 1),
        parse_by_axis("--dilation", parsed.dilation, rank, 1),
        *parse_by_axis("--groups", parsed.groups, 1, 1),
    )
    if convolution.filter[-1] * convolution.groups != activation[-1]:
        raise ValueError("the channels disagree: the filter's, times the groups, must be the input's")
    if min(convolution.output) < 1:
        raise ValueError("the filter is larger than the padded input")
    return convolution


def parse_problem(parsed: argparse.Namespace) -> Problem:
    if bool(parsed.gemm) == bool(parsed.conv):
        raise ValueError("give either --gemm or --conv")
    if parsed.conv:
        return parse_convolution(parsed)
    is_empty = parsed.gemm.lower().endswith("x0")  # accum is zero, and only the epilogue runs
    sizes = (*parse_extents(parsed.gemm[:-2], [2, 3]), 0) if is_empty else parse_extents(parsed.gemm, [3, 4])
    return Gemm(sizes, parsed.layout_a, parsed.layout_b, parsed.shared_b)
