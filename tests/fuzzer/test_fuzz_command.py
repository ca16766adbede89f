"""evtc fuzz, and the check commands that it prints. Kernels run on the GPU if there is one, else on the simulator."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

EXECUTABLE = Path(os.environ.get("EVTC", Path(__file__).parents[2] / "build" / "evtc")).resolve()

# Each of these once failed.
REGRESSIONS = {
    "stages that hold the slices but not the fused epilogue": "-e 'D = interleave(accum, -accum)' --gemm 130x64x96"
    " --dtype f32 --arch sm_90a --device sim --tile 128x64x32 --stages 4 --split-k 3 --fill integer",
    "e8m0 has no zero to pad with": "-e 'D = accum' --conv fprop --input 1x1x1 --filter 5x2x1 --pad 2:0 --dtype e8m0"
    " --arch sm_90a --device sim --fill integer",
    "a wide output leaves a packed operand no tile": "-e 'B: f16 = B * 2; D: i64 = accum' --gemm 8x8x16 --dtype f16"
    " --type B=e4m3 --arch sm_75 --device sim --fill integer",
}


def evtc(line, **environment):
    done = subprocess.run(
        [EXECUTABLE, *shlex.split(line), "--json"], capture_output=True, text=True, env=os.environ | environment
    )
    return done.returncode, json.loads(done.stdout)


def test_a_seeded_slice_passes():
    status, report = evtc("fuzz --seed 2024 --count 30")
    assert (status, report["failures"], report["passed"]) == (0, [], 30)
    covered = report["covered"]
    assert all(covered[key] for key in ("wgmma", "mma_sync", "fused", "cut", "reduces"))
    assert covered["proved_little"] < 15


def test_ragged_products_can_be_asked_for():
    status, report = evtc("fuzz --ragged --seed 2024 --count 10")
    assert (status, report["failures"]) == (0, [])
    rows, along_k = report["covered"]["ragged_rows"], report["covered"]["ragged_k"]
    assert rows and along_k and rows + along_k == 10
    assert evtc("fuzz --ragged --conv fprop")[0] == 2


def test_quantised_products_can_be_asked_for():
    status, report = evtc("fuzz --quantised --seed 2024 --count 10")
    assert (status, report["failures"]) == (0, [])
    packed, scaled = report["covered"]["packed"], report["covered"]["scaled"]
    assert packed and scaled and packed + scaled >= 10
    assert evtc("fuzz --quantised --conv fprop")[0] == 2


@pytest.mark.parametrize("name", REGRESSIONS)
def test_what_once_failed_passes(name):
    status, report = evtc(f"check {REGRESSIONS[name]}")
    assert status == 0, report.get("failure") or report.get("error")


def test_every_listed_configuration_can_be_asked_for_with_parallel_split_k():
    line = "-e 'D = interleave(accum, -accum)' --gemm 320x64x440 --dtype f32 --arch sm_90a --split-k 3"
    configs = evtc(f"explain {line} --configs")[1]["configs"]
    assert len(configs) > 4
    for config in configs:
        for split in ("", "--split-k 3"):
            status, report = evtc(f"emit {line} {config['options']} {split}")
            assert status == 0, report


def test_a_failure_comes_with_commands_that_repeat_it(tmp_path):
    compiler = tmp_path / "refuses_kernels"
    compiler.write_text('#!/bin/sh\ncase "$*" in *generated.cpp*) echo planted; exit 1;; esac\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    status, report = evtc("fuzz --seed 3 --first 11 --count 1 --device sim", CXX=str(compiler))
    (failure,) = report["failures"]
    assert (status, report["ok"], failure["case"], failure["kind"]) == (1, False, 11, "internal error")
    assert failure["minimal"] and failure["program"] == "D = accum; return D"
    shrunk, original = (failure[key].split(" ", 1)[1] for key in ("command", "original_command"))
    assert "planted" in evtc(shrunk, CXX=str(compiler))[1]["error"]
    assert evtc(original, CXX=str(compiler))[1]["failures"] == [failure]


def test_check_places_tensors_as_it_is_told(tmp_path):
    np.save(tmp_path / "c.npy", np.arange(2 * 3 * 8, dtype=np.float16).reshape(2, 3, 8))
    status, report = evtc(
        f"check -e 'D = accum * s + C; E = relu(accum)' --gemm 2x3x8x5 --in C={tmp_path / 'c.npy'} --fill integer"
        " --place A=col,pad1,shared --place B=zero0,row --place C=flip1,offset3 --place s=scalar"
        " --place E=Fortran,step2 --in-place D=C"
    )
    assert status == 0, report
    strides = {tensor["name"]: tensor["strides"] for tensor in report["signature"]}
    assert [strides[name] for name in "ABCE"] == [[1, 4], [0, 8, 1], [24, -8, 1], [2, 4, 12]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fuzz --device cpu", "use sim or cuda"),
        ("fuzz program.evt", "writes its own programs"),
        ("fuzz --count 0", "--count takes"),
        ("fuzz --jobs 5000", "at most 1024"),
        ("fuzz --tile 128x128x64", "does not take --tile"),
        ("check -e 'D = accum + C' --place C=sideways", "'sideways' does not say how"),
        ("check -e 'D = accum + C' --place C=flip2", "cannot be placed as flip2"),
        ("check -e 'D = accum + C' --place X=col", "no tensor 'X'"),
        ("check -e 'D = accum + C' --place C=shared", "for A or B"),
        ("check -e 'D = accum + C' --place A=scalar", "for an input"),
        ("check -e 'D = accum + C' --place D=zero0", "several elements one address"),
        ("check -e 'D = accum + C' --in-place C=D", "no output 'C'"),
        ("check -e 'D = accum + bias' --in-place D=bias", "its own type and shape"),
        ("check -e 'D = accum + C[::-1]' --in-place D=C", "reads at other elements"),
    ],
)
def test_mistakes_are_named(line, cause):
    status, report = evtc(line)
    assert status == 2 and cause in report["error"], report
