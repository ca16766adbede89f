#!/usr/bin/env python3
"""Merges runs into bench/results.json, and writes docs/results.md and its charts from that. Needs no GPU.

bench/publish.py peers.json models.json     # files from bench/run.py --output
bench/publish.py                            # only write docs/ again
"""

import argparse
import json
import textwrap
from collections.abc import Sequence
from pathlib import Path

from chart import KINDS, chart
from results import Entries, Json, has_rivals, merged, results_from_json, results_to_json
from tables import provenance, summary, table

ROOT = Path(__file__).resolve().parent.parent
STORED, PAGE, CHARTS = Path("bench/results.json"), Path("docs/results.md"), Path("docs/charts")


def is_charted(suite: str, entries: Entries) -> bool:
    return suite != "workloads" or any(map(has_rivals, entries.values()))


def wrapped(words: str, bullet: str = "") -> str:
    return textwrap.fill(bullet + words, 120, subsequent_indent=" " * len(bullet), break_on_hyphens=False)


def section(suite: str, entries: Entries) -> str:
    parts = [wrapped(provenance(entries)), "\n".join(wrapped(line, "- ") for line in summary(suite, entries))]
    if is_charted(suite, entries):
        parts.append(f"![{KINDS[suite].caption}]({CHARTS.name}/{suite}.svg)")
    return "\n\n".join([*parts, table(entries)] if suite == "workloads" else parts)


def with_section(page: str, suite: str, content: str) -> str:
    opening, closing = f"<!-- {suite}: written by bench/publish.py -->", f"<!-- end of {suite} -->"
    before, _, rest = page.partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        raise ValueError(f"{PAGE} lacks '{opening}' or '{closing}'")
    return f"{before}{opening}\n\n{content}\n\n{closing}{after}"


def publish(runs: Sequence[Json], root: Path = ROOT) -> None:
    """Writes nothing unless all of it can be made. A suite with no results keeps what the page has."""
    stored = json.loads((root / STORED).read_bytes()) if (root / STORED).exists() else {}
    results = {suite: entries for suite, entries in merged(results_from_json(stored), runs).items() if entries}
    if not results:
        raise ValueError("there are no results, stored or given")
    files = {
        STORED: json.dumps(results_to_json(results), indent=1, sort_keys=True) + "\n",
        PAGE: (root / PAGE).read_text("utf-8"),
    }
    for suite, entries in results.items():
        files[PAGE] = with_section(files[PAGE], suite, section(suite, entries))
        if is_charted(suite, entries):
            files[CHARTS / f"{suite}.svg"] = chart(suite, entries)
    for path, content in files.items():
        (root / path).write_text(content, "utf-8")


def read_run(path: Path) -> Json:
    try:
        run = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if not isinstance(run, dict) or not {"suite", "machine", "results"} <= run.keys():
        raise ValueError(f"{path} is not from bench/run.py --output")
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", type=Path, help="later ones replace the workloads that they share")
    try:
        publish([read_run(path) for path in parser.parse_args().runs])
    except (ValueError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
