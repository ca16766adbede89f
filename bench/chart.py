"""Each suite's chart, as SVG: a line for each workload, with a mark for each contender and figures at its end."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from html import escape

from results import RIVALS, Entries, Entry
from tables import SLOWEST_SHAPE, growth, workspace_growth

WIDTH, LEFT, RIGHT, TOP, BOTTOM, LINE_HEIGHT, COLUMN_WIDTH = 900, 200, 730, 64, 50, 20, 80
INK, FAINT, LOSS = "#1f2328", "#d8dee4", "#cf222e"
DIAMOND, SQUARE = "M0 -7l6 7l-6 7l-6 -7z", "M-5 -5h10v10h-10z"
MARKS = {  # a label, a colour that the colour-blind can tell from the others, and a shape around the origin
    "evtc": ("evtc", "#0072b2", "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0 -10 0z"),
    "vendor": ("vendor's fused call", "#009e73", DIAMOND),
    "compiled": ("torch.compile", "#e69f00", SQUARE),
    "eager": ("PyTorch eager", "#8c959f", "M0 -6l6 11h-12z"),
    "best": ("best listed configuration", "#009e73", DIAMOND),
    "bare": ("cuBLAS or cuDNN", "#8c959f", SQUARE),
}
OVER_BARE = "time over that of cuBLAS or cuDNN with no epilogue; further left is faster"


@dataclass(frozen=True)
class Figure:
    value: float | None
    form: str = ".2f"
    is_loss: bool = False


@dataclass(frozen=True)
class Kind:
    """The lines are sorted by their last figure, the highest first."""

    caption: str
    par: float  # where the axis has a dark line
    marks: Callable[[Entry], dict[str, float | None]]
    headings: tuple[tuple[str, str], ...]
    figures: Callable[[Entry], tuple[Figure, ...]]


def at_least(value: float | None, least: float) -> Figure:
    return Figure(value, is_loss=not value or value < least)


def at_most_tenfold(value: float | None) -> Figure:
    return Figure(value, is_loss=bool(value and value > 10))


KINDS = {
    "workloads": Kind(
        OVER_BARE,
        1,
        lambda entry: {name: entry.ratio(name, "bare") for name in (*RIVALS, "evtc")},
        (("speed over", "best peer"),),
        lambda entry: (at_least(entry.speed_over_best_peer, 1),),
    ),
    "models": Kind(
        OVER_BARE,
        1,
        lambda entry: {name: entry.ratio(name, "bare") for name in ("best", "evtc")},
        (("evtc,", "µs"), ("speed over", "bare")),
        lambda entry: (Figure(entry.times_us.get("evtc"), ".1f"), at_least(entry.ratio("bare", "evtc"), SLOWEST_SHAPE)),
    ),
    "tenfold": Kind(
        "the factor by which time grows with ten times m; the dark line is 10",
        10,
        lambda entry: {name: growth(entry, name) for name in ("bare", "evtc")},
        (("workspace", "grows"), ("time", "grows")),
        lambda entry: (at_most_tenfold(workspace_growth(entry)), at_most_tenfold(growth(entry, "evtc"))),
    ),
}


@dataclass(frozen=True)
class Axis:
    """Logarithmic, from one power of two to another."""

    least: int
    most: int

    def x(self, ratio: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log2(ratio) - self.least) / (self.most - self.least)


def text(x: float, y: float, words: str, anchor: str, colour: str = INK) -> str:
    return f'<text x="{x:.1f}" y="{y + 4}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def line(start: tuple[float, float], end: tuple[float, float], colour: str) -> str:
    return f'<line x1="{start[0]:.1f}" y1="{start[1]}" x2="{end[0]:.1f}" y2="{end[1]}" stroke="{colour}"/>'


def mark(contender: str, x: float, y: float) -> str:
    _, colour, shape = MARKS[contender]
    return f'<path transform="translate({x:.1f} {y})" d="{shape}" fill="{colour}" stroke="white"/>'


def column_end(kind: Kind, column: int) -> int:
    return WIDTH - 16 - COLUMN_WIDTH * (len(kind.headings) - 1 - column)


def frame(kind: Kind, axis: Axis, bottom: int, contenders: list[str]) -> list[str]:
    parts = []
    for power in range(axis.least, axis.most + 1):
        x = axis.x(2.0**power)
        parts += [line((x, TOP - 12), (x, bottom), FAINT), text(x, bottom + 12, f"{2.0**power:g}", "middle")]
    parts.append(line((axis.x(kind.par), TOP - 12), (axis.x(kind.par), bottom), INK))
    x = LEFT + 10
    for contender in contenders:
        label = MARKS[contender][0]
        parts += [mark(contender, x, 22), text(x + 12, 22, label, "start")]
        x += 40 + 7 * len(label)
    for column, (upper, lower) in enumerate(kind.headings):
        end = column_end(kind, column)
        parts += [text(end, TOP - 36, upper, "end"), text(end, TOP - 21, lower, "end")]
    return [*parts, text((LEFT + RIGHT) / 2, bottom + 32, kind.caption, "middle")]


def entry_line(kind: Kind, axis: Axis, y: int, name: str, entry: Entry) -> list[str]:
    parts = [text(LEFT - 12, y, name, "end"), line((LEFT, y), (RIGHT, y), FAINT)]
    parts += [mark(contender, axis.x(ratio), y) for contender, ratio in kind.marks(entry).items() if ratio]
    for column, figure in enumerate(kind.figures(entry)):
        if words := format(figure.value, figure.form) if figure.value else entry.statuses.get("evtc"):
            parts.append(text(column_end(kind, column), y, words, "end", LOSS if figure.is_loss else INK))
    return parts


def chart(suite: str, entries: Entries) -> str:
    kind = KINDS[suite]
    marks = [(name, ratio) for entry in entries.values() for name, ratio in kind.marks(entry).items() if ratio]
    powers = [math.log2(ratio) for _, ratio in marks] + [math.log2(kind.par) + side for side in (-0.5, 0.5)]
    axis = Axis(math.floor(min(powers)), math.ceil(max(powers)))
    bottom = TOP + LINE_HEIGHT * len(entries) - 8
    height = bottom + BOTTOM
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" '
        'font-family="sans-serif" font-size="13">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        *frame(kind, axis, bottom, [name for name in MARKS if name in dict(marks)]),
    ]
    ordered = sorted(entries, key=lambda name: (-(kind.figures(entries[name])[-1].value or 0), name))
    for place, name in enumerate(ordered):
        parts += entry_line(kind, axis, TOP + LINE_HEIGHT * place, name, entries[name])
    return "\n".join([*parts, "</svg>", ""])
