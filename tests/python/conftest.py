"""Tests of the evtc package that Python finds, which scripts/test makes build/python. "cuda" in a name needs a GPU."""

import pytest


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
