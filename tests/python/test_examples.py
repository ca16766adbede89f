"""Each Python example compares its own result with PyTorch's."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example(torch, place, example, monkeypatch):
    launcher, ranks = [], min(2, torch.cuda.device_count()) if place == "cuda" else 2
    if "torch.distributed" in example.read_text():
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        for backend in ("GLOO", "NCCL"):
            monkeypatch.setenv(f"{backend}_SOCKET_IFNAME", "lo")
    command = [sys.executable, *launcher, example, "--small", "--device", place]
    run = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0 and "agrees with PyTorch" in run.stdout, run.stderr
    assert not launcher or f"{ranks} ranks on {'nccl' if place == 'cuda' else 'gloo'}" in run.stdout
