"""The extension's side of XLA's foreign function interface."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

jax = pytest.importorskip("jax", reason="JAX is not installed")

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
MOCK_FOLDER = ROOT / "build/tests/runtime/mock_driver"


def compile_c(*arguments):
    subprocess.run(["cc", "-isystem", jax.ffi.include_dir(), *arguments], check=True)


def test_the_declarations_are_those_of_jaxlib():
    compile_c("-I", ROOT / "python/extension", "-fsyntax-only", HERE / "xla_ffi_layout.c")


def test_the_handler_for_gpus_on_the_mock_driver(tmp_path):
    driver, shim = MOCK_FOLDER / "libcuda.so.1", tmp_path / "shim.so"
    if not driver.exists():
        pytest.skip("needs the mock driver, which is built where CUDA's headers are")
    compile_c("-I", ROOT / "tests/runtime/mock_driver", "-shared", "-fPIC", HERE / "xla_as_gpu.c", driver, "-o", shim)
    folders = os.pathsep.join(filter(None, [str(MOCK_FOLDER), os.environ.get("LD_LIBRARY_PATH")]))
    environment = os.environ | {"LD_LIBRARY_PATH": folders, "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, HERE / "xla_as_gpu.py", shim], env=environment, check=True)
