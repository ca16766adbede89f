"""Tests of the program $EVTC (default build/evtc). A test with a `device` runs once for each of --devices."""

import ctypes
import functools
import os

import pytest

pytest.register_assert_rewrite("harness")

from harness import Evtc  # noqa: E402

DEVICES = ("cpu", "sim", "cuda")


def pytest_addoption(parser):
    parser.addoption("--devices", default=os.environ.get("EVTC_TEST_DEVICES", ",".join(DEVICES)), help="cpu,sim,cuda")
    parser.addoption("--all-sim", action="store_true", help="also run the many cases that the simulator leaves out")
    parser.addoption("--nvrtc", action="store_true", help="have NVRTC compile all that the simulator runs, too")


def pytest_configure(config):
    config.addinivalue_line("markers", "only(*devices): runs on no other device")
    config.addinivalue_line("markers", "rarely_sim: runs on the simulator only with --all-sim")
    unknown = set(config.getoption("devices").split(",")) - set(DEVICES)
    if unknown:
        raise pytest.UsageError(f"unknown devices {sorted(unknown)}; choose from {DEVICES}")


def is_wanted(item):
    device = item.callspec.params.get("device") if hasattr(item, "callspec") else None
    if device is None:
        return True
    if device == "sim" and item.get_closest_marker("rarely_sim") and not item.config.getoption("all_sim"):
        return False
    allowed = all(device in marker.args for marker in item.iter_markers("only"))
    return allowed and device in item.config.getoption("devices").split(",")


def pytest_collection_modifyitems(items):
    items[:] = filter(is_wanted, items)


@functools.cache
def why_no_gpu():
    """Asks the driver itself, so that a broken evtc cannot turn its tests into skips."""
    try:
        status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        return "no GPU: the CUDA driver is not installed"
    return f"no GPU: cuInit gave error {status}" if status else None


@pytest.fixture(params=DEVICES)
def device(request):
    if request.param == "cuda" and why_no_gpu():
        pytest.skip(why_no_gpu())
    return request.param


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return os.environ.get("EVTC_CACHE_DIR") or tmp_path_factory.mktemp("cache")


@pytest.fixture
def evtc(tmp_path, cache):
    """The program, as on a machine without a GPU."""
    return Evtc(tmp_path, cache)


@pytest.fixture
def on_device(tmp_path, cache, device, pytestconfig):
    """The program, with --device added to every command."""
    return Evtc(tmp_path, cache, device, also_compiles=device == "sim" and pytestconfig.getoption("nvrtc"))
