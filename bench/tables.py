"""The summary of each suite, and the table of the workloads, in Markdown."""

import json
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from results import RIVALS, Entries, Entry

TARGETS: dict[str, float] = json.loads(Path(__file__).with_name("targets.json").read_text())
SLOWEST_SHAPE = 0.75  # of the bare product's speed


def figures(entries: Entries, figure: Callable[[Entry], float | None]) -> dict[str, float]:
    return {name: value for name, entry in entries.items() if (value := figure(entry))}


def listing(values: dict[str, float], form: str = ".3f") -> str:
    return ", ".join(f"`{name}` ({value:{form}})" for name, value in values.items()) or "none"


def extreme(choose: Callable[..., str], values: dict[str, float], form: str = ".2f", unit: str = "") -> str:
    name = choose(values, key=values.get)
    return f"{values[name]:{form}}{unit} (`{name}`)"


def distinct(values: Iterable[object]) -> str:
    return " or ".join(sorted(set(map(str, values))))


def provenance(entries: Entries) -> str:
    runs = [entry.run for entry in entries.values()]
    machines = distinct(f"{run['gpu']}, CUDA {run['cuda']}, PyTorch {run['pytorch']}" for run in runs)
    count = len({run["date"] for run in runs})
    which = "one run" if count == 1 else f"{count} runs, each line from one"
    method = ", with `--quick`" if any(run["quick"] for run in runs) else ""
    return f"From {which}{method}: {machines}."


def faults(entries: Entries) -> list[str]:
    found = [
        f"{contender} on `{name}` ({status})"
        for name, entry in entries.items()
        for contender, status in entry.statuses.items()
        if status != "unchecked"
    ]
    return [f"Left out, for want of a right result: {', '.join(found)}."] if found else []


def against_peers(entries: Entries) -> list[str]:
    speeds = figures(entries, lambda entry: entry.speed_over_best_peer)
    fused = [speed for name, speed in speeds.items() if not name.startswith("plain-")]
    mean = f"{statistics.geometric_mean(fused):.2f}" if fused else "unknown"
    losses = {name: speed for name, speed in speeds.items() if speed < 1}
    lines = [
        f"Speed over the best peer: geometric mean {mean} over {len(fused)} workloads with an epilogue.",
        f"Slower than the best peer: {listing(losses)}.",
    ]
    return lines if speeds else []


def against_targets(entries: Entries) -> list[str]:
    ratios = figures({name: entries[name] for name in TARGETS if name in entries}, lambda e: e.ratio("evtc", "bare"))
    missed = {name: ratio for name, ratio in ratios.items() if ratio > TARGETS[name]}
    line = f"Targets met: {len(ratios) - len(missed)} of {len(ratios)}. Missed: {listing(missed)}."
    return [line] if ratios else []


def against_bare(entries: Entries) -> list[str]:
    speeds = figures(entries, lambda entry: entry.ratio("bare", "evtc"))
    if not speeds:
        return []
    slow = {name: speed for name, speed in speeds.items() if speed < SLOWEST_SHAPE}
    return [
        f"Speed over the bare product, untuned: geometric mean {statistics.geometric_mean(speeds.values()):.3f} over "
        f"{len(speeds)} shapes, median {statistics.median(speeds.values()):.3f}, worst {extreme(min, speeds)}.",
        f"Under {SLOWEST_SHAPE}: {listing(slow, '.2f')}.",
    ]


def against_best_configuration(entries: Entries) -> list[str]:
    gaps = {name: ratio - 1 for name, ratio in figures(entries, lambda entry: entry.ratio("evtc", "best")).items()}
    if not gaps:
        return []
    return [
        f"Time beyond the best listed configuration's: mean {statistics.mean(gaps.values()):.1%} over {len(gaps)} "
        f"problems, worst {extreme(max, gaps, '.1%')}."
    ]


def compile_times(entries: Entries) -> list[str]:
    seconds = figures(entries, lambda entry: entry.compile_ms and entry.compile_ms / 1000)
    if not seconds:
        return []
    jobs = distinct(entry.run["jobs"] for entry in entries.values())
    median, worst = statistics.median(seconds.values()), extreme(max, seconds, unit=" s")
    return [f"Cold compile, {jobs} at a time: median {median:.2f} s, worst {worst}."]


def growth(entry: Entry, contender: str) -> float | None:
    before, after = entry.times_us.get(contender), entry.tenfold and entry.tenfold.times_us.get(contender)
    return after / before if before and after else None


def workspace_growth(entry: Entry) -> float | None:
    after = entry.tenfold and entry.tenfold.workspace_bytes
    return (after / entry.workspace_bytes if entry.workspace_bytes else float("inf")) if after else None


def tenfold_summary(entries: Entries) -> list[str]:
    lines = faults({f"{name} at ten times m": entry.tenfold for name, entry in entries.items() if entry.tenfold})
    for what, figure in (("Time", lambda entry: growth(entry, "evtc")), ("Workspace", workspace_growth)):
        if factors := figures(entries, figure):
            faster = sum(factor > 10 for factor in factors.values())
            lines.append(f"{what} grows at most {extreme(max, factors)} times. Over 10: {faster} of {len(factors)}.")
    larger = {name: entry.tenfold.statuses.get("evtc") for name, entry in entries.items() if entry.tenfold}
    if unchecked := [f"`{name}`" for name, status in larger.items() if status == "unchecked"]:
        lines.append(f"Too large to check: {', '.join(unchecked)}.")
    return lines


def summary(kind: str, entries: Entries) -> list[str]:
    """`kind` is workloads, models for any list of shapes, or tenfold."""
    parts = {
        "workloads": (against_peers, against_targets, against_best_configuration, compile_times),
        "models": (against_bare, against_best_configuration),
        "tenfold": (tenfold_summary,),
    }[kind]
    return [line for part in (*parts, faults) for line in part(entries)]


def cell(value: float | None, form: str, is_loss: bool = False) -> str:
    text = "" if value is None else format(value, form)
    return f"**{text}**" if text and is_loss else text


def time_cell(entry: Entry, contender: str) -> str:
    return cell(entry.times_us.get(contender), ".1f") or entry.statuses.get(contender, "")


def workload_cells(name: str, entry: Entry) -> dict[str, str]:
    ratio, speed, target = entry.ratio("evtc", "bare"), entry.speed_over_best_peer, TARGETS.get(name)
    return {
        **{f"{contender}, µs": time_cell(entry, contender) for contender in ("evtc", "bare", *RIVALS)},
        "time over bare": cell(ratio, ".3f", bool(ratio and target and ratio > target)),
        "target": cell(target, ".2f"),
        "speed over best peer": cell(speed, ".2f", bool(speed and speed < 1)),
        "compile, s": cell(entry.compile_ms and entry.compile_ms / 1000, ".1f"),
    }


def table_line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table(entries: Entries) -> str:
    """Columns with nothing in them are left out."""
    rows = {name: workload_cells(name, entry) for name, entry in sorted(entries.items())}
    columns = [column for column in next(iter(rows.values())) if any(row[column] for row in rows.values())]
    lines = [table_line(["name", "problem", "type", *columns]), "|---|---|---|" + "--:|" * len(columns)]
    for name, row in rows.items():
        lines.append(
            table_line([f"`{name}`", entries[name].problem, entries[name].dtype, *map(row.__getitem__, columns)])
        )
    return "\n".join(lines)
