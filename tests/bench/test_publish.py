"""From the rows of runs to the stored results, the tables and the chart."""

import json
import re
import shutil
from xml.etree import ElementTree

import pytest
from publish import CHARTS, PAGE, ROOT, STORED, publish
from rows import record
from shapes import load_shapes
from supervisor import Row
from tables import TARGETS
from workload import load_workload, tenfold, workload_names

CHART = CHARTS / "workloads.svg"


def rows(workload, times, bare_us=100.0, **fields):
    """A time may be a status instead."""
    workload = load_workload(workload) if isinstance(workload, str) else workload
    fields = {"bare_us": bare_us, "compile_ms": 500.0, **fields}
    return [
        Row(workload, variant, *((time, "", 1.0) if isinstance(time, str) else ("ok", "", time)), **fields)
        for variant, time in times.items()
    ]


def run(suite, *row_lists, date="first", configs=False):
    machine = {"gpu": "A GPU", "cuda": "13.0", "pytorch": "2.11"}
    results = [record(row) for each in row_lists for row in each]
    return dict(suite=suite, machine=machine, date=date, quick=False, jobs=4, configs=configs, results=results)


@pytest.fixture
def root(tmp_path):
    for folder in (PAGE.parent, CHARTS, STORED.parent):
        (tmp_path / folder).mkdir()
    shutil.copy(ROOT / PAGE, tmp_path / PAGE)
    return tmp_path


def words(root):
    return " ".join((root / PAGE).read_text("utf-8").split())


def labels(root, suite):
    return [each.text for each in ElementTree.parse(root / CHARTS / f"{suite}.svg").iterfind("{*}text")]


WINS = rows("swiglu", {"default": 90.0, "bare": 100.0, "eager": 400.0, "compiled": 360.0}, compile_ms=1500.0)
LOSES = rows("conv-late", {"default": 125.0, "bare": 100.0, "eager": 200.0, "compiled": "wrong", "vendor": 100.0})


def test_losses_and_faults_are_published_with_the_wins(root):
    publish([run("workloads", WINS, LOSES)], root)
    for expected in (
        "From one run: A GPU, CUDA 13.0, PyTorch 2.11.",
        "geometric mean 1.79 over 2 workloads",  # of 4 and 0.8
        "Slower than the best peer: `conv-late` (0.800).",
        "Targets met: 1 of 2. Missed: `conv-late` (1.250).",
        "4 at a time: median 1.00 s, worst 1.50 s (`swiglu`)",
        "compiled on `conv-late` (wrong)",
        "| f16 | 125.0 | 100.0 | 200.0 | wrong | 100.0 | **1.250** | 1.00 | **0.80** | 0.5 |",
        "| bf16 | 90.0 | 100.0 | 400.0 | 360.0 | | 0.900 | 1.00 | 4.00 | 1.5 |",
    ):
        assert expected in words(root)
    assert labels(root, "workloads")[-4:] == ["swiglu", "4.00", "conv-late", "0.80"]


def test_a_wrong_result_of_evtc_has_no_time(root):
    publish([run("workloads", rows("rope", {"default": "wrong", "eager": 200.0}))], root)
    assert "evtc on `rope` (wrong)" in words(root)
    assert "evtc" not in json.loads((root / STORED).read_text())["workloads"]["rope"]["times_us"]


def test_a_later_run_replaces_only_its_own_workloads_and_those_whole(root):
    publish([run("workloads", WINS, LOSES)], root)
    publish([run("workloads", rows("conv-late", {"default": 50.0, "eager": 75.0}, 60.0), date="second")], root)
    stored = json.loads((root / STORED).read_text())["workloads"]
    assert stored["conv-late"]["times_us"] == {"evtc": 50, "bare": 60, "eager": 75}
    assert stored["swiglu"]["times_us"]["evtc"] == 90
    assert "From 2 runs" in words(root)


@pytest.mark.parametrize(
    ("refused", "cause"), [(run("workloads", rows("swiglu", {"default": 1.0})), "--peers"), (run(None), "own sizes")]
)
def test_a_refused_run_changes_nothing(root, refused, cause):
    publish([run("workloads", WINS)], root)
    before = [(root / path).read_bytes() for path in (STORED, PAGE, CHART)]
    with pytest.raises(ValueError, match=cause):
        publish([run("workloads", LOSES), refused], root)
    publish([], root)
    assert [(root / path).read_bytes() for path in (STORED, PAGE, CHART)] == before


def test_shapes_give_their_mean_their_worst_and_the_gap_to_the_best_configuration(root):
    first, second = load_shapes("models")[:2]
    slow = rows(first, {"default": 200.0, "cluster=1": 160.0, "cluster=2": "wrong"})
    publish([run("models", slow, rows(second, {"default": 80.0, "cluster=1": 90.0}), configs=True)], root)
    assert f"geometric mean 0.791 over 2 shapes, median 0.875, worst 0.50 (`{first.name}`)" in words(root)
    assert f"mean 12.5% over 2 problems, worst 25.0% (`{first.name}`)" in words(root)
    assert labels(root, "models")[-6:] == [second.name, "80.0", "1.25", first.name, "200.0", "0.50"]


def test_growth_past_tenfold_is_named(root):
    usual = rows("k-means", {"default": 200.0}, workspace_bytes=2**20)
    larger = rows(tenfold(load_workload("k-means")), {"default": 1900.0}, 1000.0, workspace_bytes=12 * 2**20)
    publish([run("tenfold", larger, usual, rows("rope", {"default": 1.0}))], root)
    assert "Time grows at most 9.50 (`k-means`) times. Over 10: 0 of 1." in words(root)
    assert "Workspace grows at most 12.00 (`k-means`) times. Over 10: 1 of 1." in words(root)
    assert labels(root, "tenfold")[-3:] == ["k-means", "12.00", "9.50"]


def test_a_workload_without_a_target_is_published_and_not_counted(root):
    publish([run("workloads", WINS, rows("router", {"default": 150.0, "eager": 300.0}))], root)
    assert "Targets met: 1 of 1." in words(root)
    assert "| bf16 | 150.0 | 100.0 | 300.0 | | 1.500 | | 2.00 | 0.5 |" in words(root)


def test_the_manual_shows_the_stored_results(root):
    shutil.copy(ROOT / STORED, root / STORED)
    publish([], root)
    for path in (PAGE, *(CHARTS / f"{suite}.svg" for suite in ("workloads", "models", "tenfold"))):
        assert (root / path).read_bytes() == (ROOT / path).read_bytes(), "run bench/publish.py"

    readme = " ".join((ROOT / "README.md").read_text("utf-8").split())
    peers, count = re.search(r"geometric mean (\S+) over (\d+) workloads", words(root)).groups()
    assert f"{peers} times as fast as the best" in readme and f"{count} workloads" in readme
    bare, count, worst = re.search(r"mean (\S+) over (\d+) shapes, median \S+ worst (\S+)", words(root)).groups()
    assert f"On {count} layers" in readme and f"{float(bare):.2f} times" in readme and f"worst {worst}" in readme


def test_every_workload_has_a_target_but_for_two():
    assert sorted([*TARGETS, "gathered-rows", "router"]) == workload_names()
