"""evtc doctor, and the search for NVRTC that it reports."""

from pathlib import Path

import pytest
from harness import Evtc, only

MOCK_FOLDER = Path(__file__).parents[2] / "build/tests/runtime/mock_driver"
PARTS = ("driver", "gpu", "nvrtc", "cache", "simulator", "kernel")


@pytest.fixture
def mocked(evtc):
    """The mock's GPUs are an H100, an A10 and a V100, and its kernels write nothing."""
    if not (MOCK_FOLDER / "libcuda.so.1").exists():
        pytest.skip("needs the mock driver, which is built where CUDA's headers are")
    evtc.environment["LD_LIBRARY_PATH"] = str(MOCK_FOLDER)
    return evtc


def examine(evtc, **environment):
    evtc.environment |= {name: str(value) for name, value in environment.items()}
    return evtc.json("doctor", status=3)


def test_without_a_gpu_the_rest_is_examined(evtc, cache):
    report = examine(evtc)
    assert [report[part]["state"] for part in PARTS[2:]] == ["ok", "ok", "ok", "untried"]
    (lacking,) = (report[part] for part in PARTS[:2] if report[part]["state"] == "problem")
    assert "GPU" in lacking["problem"] and lacking["advice"]
    assert "libnvrtc" in report["nvrtc"]["found"] and str(cache) in report["cache"]["found"]
    done = evtc("doctor", status=3)
    assert [line.split()[0] for line in done.out.splitlines()[1:] if line[0] != " "] == list(PARTS)
    assert lacking["advice"] in done.out and "the simulator work" in done.err
    evtc.refuses("doctor", "gpu", saying="takes no arguments")


@only("cuda")
def test_with_a_gpu_all_is_well(device, tmp_path, cache):
    evtc = Evtc(tmp_path, cache)
    evtc.environment = Evtc(tmp_path, cache, device).environment
    report = evtc.json("doctor")
    assert all(report[part]["state"] == "ok" for part in PARTS)


def test_each_lack_is_named(evtc, tmp_path):
    (tmp_path / "file").touch()
    report = examine(evtc, EVTC_NVRTC=tmp_path, EVTC_CACHE_DIR=tmp_path / "file", CXX="false")
    for part, cause in [("nvrtc", "EVTC_NVRTC is"), ("cache", "Not a directory"), ("simulator", "'false' does not")]:
        assert report[part]["state"] == "problem" and cause in report[part]["problem"]
    examine(evtc, EVTC_CACHE_DIR=tmp_path / "shared")
    next((tmp_path / "shared").iterdir()).chmod(0o777)
    assert "others can write" in examine(evtc)["cache"]["problem"]


def test_gpus_are_listed_and_a_kernel_is_judged(mocked):
    report = examine(mocked)
    assert report["driver"]["found"] == "for CUDA 13.0"
    assert report["gpu"]["found"].splitlines() == ["0: H100, sm_90", "1: A10, sm_86", "2: V100, sm_70, too old"]
    assert "wrong results" in report["kernel"]["problem"]
    assert "CUDA_VISIBLE_DEVICES is ''" in examine(mocked, MOCK_INIT_RESULT=100)["gpu"]["problem"]


def test_an_nvrtc_that_is_newer_than_the_driver_is_named(mocked):
    version, path = examine(mocked)["nvrtc"]["found"].split(", ")
    if version.startswith("12."):
        pytest.skip("needs an NVRTC 13")
    report = examine(mocked, MOCK_VERSION=12040, EVTC_NVRTC=path)
    assert "pip install nvidia-cuda-nvrtc-cu12" in report["nvrtc"]["problem"]
    assert report["kernel"]["state"] == "untried"


def test_an_nvrtc_that_is_too_old_is_passed_over(mocked, tmp_path):
    for version in ("12.4", "12.10"):
        (tmp_path / version).mkdir()
        for name in ("libnvrtc.so.12", f"libnvrtc-builtins.so.{version}"):
            (tmp_path / version / name).touch()
    folders = f"{MOCK_FOLDER}:{tmp_path / '12.4'}:{tmp_path / '12.10'}"
    report = examine(mocked, MOCK_VERSION=12040, EVTC_NVRTC="", LD_LIBRARY_PATH=folders)
    assert "12.10/libnvrtc.so.12" in report["nvrtc"]["problem"]  # which is empty, and so cannot be loaded
