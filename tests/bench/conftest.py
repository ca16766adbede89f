from pathlib import Path

import pytest
from libevtc import Library


@pytest.fixture(scope="session")
def library():
    return Library(Path(__file__).resolve().parents[2] / "build" / "libevtc.so")
