"""One variant's crash or hang must not cost the other rows."""

import os
import signal
from dataclasses import replace

from supervisor import Attempt, Row, supervise
from workload import load_workload


def measure_as_variants_say(rows):
    rows = [replace(row, compile_ms=row.compile_ms or os.getpid()) for row in rows]
    yield from rows
    for row in rows:
        yield Attempt([row], 0.2 if row.variant == "hangs" else 60)
        if row.variant == "raises":
            raise RuntimeError("an illegal address")
        if row.variant == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        if row.variant == "hangs":
            signal.pause()
        yield replace(row, status="ok")


def test_each_failure_is_blamed_on_its_own_row():
    expected = [
        ("first", "ok", ""),
        ("raises", "failed", "RuntimeError: an illegal address"),
        ("dies", "failed", "the process ended with status -9"),
        ("middle", "ok", ""),
        ("hangs", "failed", "no answer within 0.2 s"),
        ("last", "ok", ""),
    ]
    workload = load_workload("plain-4096")
    settled = list(supervise(measure_as_variants_say, [Row(workload, variant) for variant, _, _ in expected]))
    assert [(row.variant, row.status, row.note) for row in settled] == expected
    assert len({row.compile_ms for row in settled}) == 1, "what the first process learnt was lost"


def test_a_failure_to_start_fails_every_row():
    def measure(rows):
        raise RuntimeError("no GPU")

    rows = [Row(load_workload(name), "default") for name in ("rope", "swiglu")]
    assert [row.status for row in supervise(measure, rows)] == ["failed", "failed"]
