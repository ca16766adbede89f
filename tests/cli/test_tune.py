"""tune, and the commands that use what it stores."""

import shutil
from pathlib import Path

import pytest
from harness import EXECUTABLE, only

PROBLEM = ("-e", "D = relu(accum + alpha) + C", "--gemm", "256x256x512")
VERSION_1 = Path(__file__).parents[1] / "tune" / "version-1.txt"
STORED = "--tile 128x128x64 --stages 3 --schedule cooperative --cluster 2 --split-k 2 --split-k-mode serial"


@pytest.fixture
def mocked(evtc, tmp_path):
    """The program, on the driver that runs nothing, with a copy of the stored tunings."""
    folder = EXECUTABLE.parent / "tests/runtime/mock_driver"
    if not (folder / "libcuda.so.1").exists():
        pytest.skip("needs the mock driver, which is built where CUDA's headers are")
    evtc.environment["LD_LIBRARY_PATH"] = f"{folder}:{evtc.environment.get('LD_LIBRARY_PATH', '')}"
    evtc.environment["EVTC_TUNING_FILE"] = str(shutil.copy(VERSION_1, tmp_path / "tunings.txt"))
    return evtc


@pytest.mark.parametrize(("command", "status"), [("explain", 0), ("bench", 0), ("check", 1)])
def test_commands_use_a_stored_tuning_and_say_so(mocked, command, status):
    report = mocked.json(command, *PROBLEM, status=status)
    assert report["tuned"] and report["config"]["options"] == f"--mainloop wgmma {STORED}"
    assert any("tunings.txt" in note for note in report["notes"])


@pytest.mark.parametrize("options", ["--tuning OFF", "--split-k 1", "--device sim"])
def test_a_stored_tuning_gives_way(mocked, options):
    report = mocked.json("emit", *PROBLEM, *options.split())
    assert not report["tuned"] and report["code"] != mocked.json("emit", *PROBLEM)["code"]


def test_refusals(mocked, tmp_path):
    mocked.refuses("tune", *PROBLEM, "--tile", "128x128x64", saying="tune does not take --tile")
    mocked.refuses("tune", *PROBLEM, "--device", "sim", saying="GPU")
    mocked.refuses("tune", *PROBLEM[:2], saying="--gemm")
    (tmp_path / "tunings.txt").write_text("evtc tunings 2\n")
    mocked.refuses("tune", *PROBLEM, saying=("tunings.txt", "format 2"))
    assert "format 2" in mocked("emit", *PROBLEM).err


@only("cuda")
def test_tune(on_device, tmp_path):
    on_device.environment["EVTC_TUNING_FILE"] = str(tmp_path / "new" / "tunings.txt")
    report = on_device.json("tune", *PROBLEM)
    best, *others = report["candidates"]
    assert others and best["finalist"] and (best["config"], best["time_us"]) == (report["config"], report["time_us"])
    assert 0 < report["time_us"] <= report["default_time_us"]
    assert [row["time_us"] for row in report["candidates"] if row["default"]] == [report["default_time_us"]]
    checked = on_device.json("check", *PROBLEM)
    assert checked["tuned"] and checked["config"] == report["config"]
