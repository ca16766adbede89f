"""bench/invariance.py, with times that are made up."""

import sys
from dataclasses import replace

import invariance
import pytest
from supervisor import Row
from workload import SETTINGS, variant_options


@pytest.mark.parametrize(
    ("times", "status", "summary"),
    [
        ((10, 13), 0, "2 shapes: geometric mean 1.14 of the usual time, worst 1.30"),
        ((11, 13), 1, "2 shapes: geometric mean 1.20"),
        ((10, None), 1, "2 shapes: geometric mean inf"),  # evtc refused one
    ],
)
def test_the_mean_is_held_against_the_target(monkeypatch, capsys, times, status, summary):
    def sweep(parser, arguments, shapes):
        usual = [Row(shape, "default", "ok", time_us=10) for shape in shapes]
        (variant,) = arguments.variant
        return usual + [
            replace(row, variant=variant, time_us=time) for row, time in zip(usual, times, strict=True) if time
        ]

    monkeypatch.setattr(invariance, "sweep", sweep)
    monkeypatch.setattr(sys, "argv", ["invariance.py", "gpt2-out", "resnet"])
    assert invariance.main() == status
    lines = capsys.readouterr().out.splitlines()
    assert "gpt2-out-m4096" in lines[1] and lines[-1].startswith(summary)


@pytest.mark.skipif(invariance.VARIANT not in SETTINGS, reason="evtc has no such option")
def test_the_variant_sets_the_option():
    assert variant_options(invariance.VARIANT)["invariant"]
