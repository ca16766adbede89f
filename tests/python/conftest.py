"""Tests of the package in build/python, or else the installed one. Those with "cuda" in their names need a GPU."""

import functools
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
def cuda(torch, monkeypatch):
    if not torch.cuda.is_available():
        pytest.skip("no GPU for PyTorch")
    # A thread of JAX's polls its streams, which would spoil a capture that watches all threads.
    monkeypatch.setattr(torch.cuda, "graph", functools.partial(torch.cuda.graph, capture_error_mode="thread_local"))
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
