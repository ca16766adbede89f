"""The layout that docs/design.md describes."""

import graphlib
import re
from collections import defaultdict
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[2] / "src"


def test_no_folder_includes_itself_through_others():
    included = defaultdict(set)
    for path in SOURCES.rglob("*.[ch]"):
        folder = str(path.parent.relative_to(SOURCES))
        included[folder] |= set(re.findall(r'#include "([^"]+)/[^/"]+"', path.read_text())) - {folder}
    order = list(graphlib.TopologicalSorter(included).static_order())  # which raises on a cycle
    assert order.index("support") < order.index("ir") < order.index("codegen") < order.index("api")
