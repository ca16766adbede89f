"""The main job, for an installed package: .ci/run gives this to the Python of a fresh environment."""

import importlib.metadata
import importlib.resources
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import evtc

PROGRAM = "D = relu(accum + alpha) + C"
SIZES = ("--gemm", "64x64x64")

assert Path(evtc.__file__).is_relative_to(sys.prefix)
assert evtc.__version__ == importlib.metadata.version("evtc")
assert all(importlib.resources.files(evtc).joinpath(name).is_file() for name in ("py.typed", "_core.pyi"))
assert importlib.metadata.entry_points(group="torch_dynamo_backends")["evtc"].module == "evtc.backend"
assert importlib.resources.files(evtc).joinpath("backend/__init__.py").is_file()

a, b, c = (np.random.default_rng(0).integers(-3, 4, shape).astype("f2") for shape in ((40, 24), (24, 32), (40, 32)))
f = evtc.gemm(PROGRAM)
np.testing.assert_array_equal(f(a, b, alpha=1.5, C=c), np.maximum(a @ b + 1.5, 0) + c, strict=True)
assert "registers" in f.explain(a, b, alpha=1.5, C=c)  # which only NVRTC can tell

command = Path(sys.executable).with_name("evtc")
for verb, *options in (["check", "--device", "sim"], ["emit", "--format", "cubin", "-o", "-"]):
    assert subprocess.check_output([command, verb, "-e", PROGRAM, *SIZES, *options])

# Both of NVIDIA's wheels are installed. Each compiles evtc's kernels, and a driver for CUDA 12 is given its own.
wheels = Path(evtc.__file__).parents[1] / "nvidia"
for folder in ("cu13/lib", "cuda_nvrtc/lib"):
    chosen = os.environ | {"EVTC_NVRTC": str(wheels / folder)}
    assert subprocess.check_output([command, "emit", "-e", PROGRAM, "--format", "cubin", "-o", "-", *SIZES], env=chosen)
mock = Path(__file__).parents[2] / "build/tests/runtime/mock_driver"
if (mock / "libcuda.so.1").exists():
    older = {name: value for name, value in os.environ.items() if name != "EVTC_NVRTC"}
    older |= {"LD_LIBRARY_PATH": str(mock), "MOCK_VERSION": "12040"}
    nvrtc = json.loads(subprocess.run([command, "doctor", "--json"], env=older, capture_output=True).stdout)["nvrtc"]
    assert nvrtc["state"] == "ok" and nvrtc["found"].startswith("12."), nvrtc
    script = """
import evtc, numpy
assert "registers" in evtc.gemm("D = accum").explain(*numpy.ones((2, 8, 8), "f2"))
assert "libnvrtc.so.12" in open("/proc/self/maps").read()
"""
    subprocess.run([sys.executable, "-c", script], env=older | {"EVTC_CACHE_DIR": os.devnull}, check=True)
