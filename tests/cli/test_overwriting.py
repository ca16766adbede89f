"""Nothing of the user's is lost, and nothing of evtc's is left behind."""

import functools
import os
import signal
import subprocess
import time

import pytest
from harness import EXECUTABLE, zero_operands

PROGRAM = "D = accum; E = -accum\n"


@pytest.mark.parametrize(
    "command",
    [
        "emit p.evt -o p.evt",
        "emit p.evt -o link.cu",
        "emit link.cu --format ptx -o ./p.evt",
        "emit p.evt --in A=A.npy --in B=B.npy -o A.npy",
        "emit p.evt -o mine.c",
        "emit p.evt --format c -o mine",
        "run p.evt --in A=A.npy --in B=B.npy --out E=e.npy --out D=p.evt",
    ],
)
def test_a_users_file_is_not_written_over(evtc, command):
    evtc.bind(zero_operands(2, 8))
    (evtc.folder / "p.evt").write_text(PROGRAM)
    (evtc.folder / "mine.h").write_text("int mine(void);\n")
    (evtc.folder / "link.cu").symlink_to("p.evt")
    before = {path: path.read_bytes() for path in evtc.folder.iterdir()}
    evtc.refuses(*command.split(), saying="will not write")
    assert {path: path.read_bytes() for path in evtc.folder.iterdir()} == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_a_write_leaves_nothing(evtc, number):
    words = [
        "run",
        "-e",
        PROGRAM,
        *evtc.bind(zero_operands(2, 8)),
        *["--out", "D=d.npy", "--out", "E=pipe", "--device", "cpu"],
    ]
    heed = functools.partial(signal.signal, number, signal.SIG_DFL)  # a background job inherits them as ignored
    os.mkfifo(evtc.folder / "pipe")  # which nobody reads, so the write waits
    before = set(evtc.folder.iterdir())
    with subprocess.Popen([EXECUTABLE, *words], cwd=evtc.folder, env=evtc.environment, preexec_fn=heed) as process:
        while not any(os.path.getsize(path) for path in evtc.folder.glob(".evtc-*") if path.exists()):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(number)
    assert process.returncode == -number and set(evtc.folder.iterdir()) == before
