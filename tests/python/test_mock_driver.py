import os
import subprocess
import sys
from pathlib import Path

import pytest

MOCK_FOLDER = Path(__file__).parents[2] / "build/tests/runtime/mock_driver"


def test_the_launch_path_on_the_mock_driver(torch):
    if not (MOCK_FOLDER / "libcuda.so.1").exists() or torch.cuda.is_available():
        pytest.skip("needs the mock driver, which is built where CUDA's headers are, and no GPU")
    folders = os.pathsep.join(filter(None, [str(MOCK_FOLDER), os.environ.get("LD_LIBRARY_PATH")]))
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("mocked_gpu.py")]
    run = subprocess.run(command, env=os.environ | {"LD_LIBRARY_PATH": folders}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
