"""Tests of the package in build/python, or else the installed one. Those with "cuda" in their names need a GPU."""

import os
from pathlib import Path

import pytest

import evtc

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX shares the GPU with PyTorch


@pytest.fixture(autouse=True)
def same_package_in_children(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(evtc.__file__).parents[1]), prepend=os.pathsep)


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


@pytest.fixture
def cuda(torch):
    if not torch.cuda.is_available():
        pytest.skip("no GPU for PyTorch")
    return "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def place(request, torch):
    """A device of PyTorch's."""
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


@pytest.fixture
def integers(torch):
    """Makes tensors of small integers, whose products and sums are exact in f16."""
    generator = torch.Generator().manual_seed(0)
    return lambda *shape, on="cpu": torch.randint(-2, 3, shape, generator=generator).to(on, torch.half)
