"""bench/linear_cross_entropy.py, with a tiny head, and the CPU in the place of the GPU."""

from dataclasses import replace

import pytest

torch = pytest.importorskip("torch", reason="the benchmark needs PyTorch")

import linear_cross_entropy as benchmark  # noqa: E402
from host_lap import HostLap  # noqa: E402
from linear_cross_entropy import Shape, Trial  # noqa: E402
from timing import QUICK  # noqa: E402


@pytest.fixture
def measure(monkeypatch):
    monkeypatch.setattr(benchmark, "Lap", HostLap)
    monkeypatch.setattr(benchmark, "peak_bytes", lambda call: 1)
    monkeypatch.setattr(benchmark, "REFERENCE_TOKENS", 8)

    def trials(*contenders):
        messages = benchmark.measure(Shape(21, 32, 300), QUICK, "cpu", [Trial(each) for each in contenders])
        return [message for message in messages if isinstance(message, Trial)]

    return trials


def test_the_contenders_agree_with_the_reference(measure):
    assert [trial.status for trial in measure("bare", "evtc", "evtc-saving", "eager")] == ["ok"] * 4


def test_one_wrong_target_shows(measure, monkeypatch):
    def careless(input, weight, target):
        return benchmark.with_pytorch(input, weight, torch.cat([target[:-1], target[:1]]))

    monkeypatch.setattr(benchmark, "loss_of", lambda contender: careless)
    (trial,) = measure("evtc")
    assert trial.status == "wrong" and "the loss is" in trial.note and "input is wrong in 1 of 21" in trial.note


@pytest.mark.parametrize(
    ("change", "has_targets", "is_met"),
    [
        ({}, True, True),
        ({"time_us": 1071.0}, True, False),
        ({"peak_bytes": 3.6e9}, True, False),
        ({"time_us": 2000.0}, False, True),
        ({"status": "failed", "time_us": None}, False, False),
    ],
)
def test_the_verdict(change, has_targets, is_met):
    trials = [Trial("bare", "ok", "", 1000.0, 1), replace(Trial("evtc", "ok", "", 1069.0, 3.4e9), **change)]
    lines, found = benchmark.report(trials, has_targets)
    assert found == is_met and ("misses" in lines[-1]) == (has_targets and not is_met)
