"""check --sizes and --configs."""

import os
import pty
import shlex
import subprocess
from pathlib import Path

import pytest
from harness import EXECUTABLE, only

SIZES = Path(__file__).with_name("sizes.csv")
PROGRAM = ("check", "-e", "D = relu(accum + bias) + C")
HEADER = "set,n,h,w,c,k,r,s,pad_h_lo,stride_w,groups,mode"
ROWS = ["one,2,5,6,8,16,3,2,1,2,2,convolution", "two,1,4,4,8,8,1,1,0,1,1,correlation"]
PLAIN = "\n".join([HEADER, *ROWS, ""])
PROBLEMS = [
    "--conv fprop --input 1x4x4x8 --filter 8x1x1x8",
    "--conv fprop --input 2x5x6x8 --filter 16x3x2x4 --pad 1:0,0 --stride 1,2 --groups 2 --mode convolution",
]


def write(evtc, text):
    (evtc.folder / "sizes.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return "--sizes", "sizes.csv"


def problems_in(evtc, text, *words):
    """An impossible tile has every row reported, and none compiled."""
    report = evtc.json(*PROGRAM, *write(evtc, text), "--tile", "7x7x7", *words, status=2)
    return sorted(failure["options"] for failure in report["failures"])


@only("sim", "cuda")
def test_every_kind_passes_on_our_sizes(on_device):
    report = on_device.json(*PROGRAM, "--sizes", SIZES, "--conv", "fprop,dgrad,wgrad", "--fill", "integer,gaussian")
    assert (report["rows"], report["checks"], report["passed"], report["failures"]) == (8, 24, 24, [])
    assert sum(report["mainloops"].values()) == 24


@only("sim", "cuda")
@pytest.mark.rarely_sim
@pytest.mark.parametrize(
    "problem", ["--gemm 72x136x200", "--conv dgrad --input 2x6x7x64 --filter 24x3x3x64 --stride 2"]
)
def test_every_listed_configuration(on_device, problem):
    listed = on_device.json("explain", *PROGRAM[1:], *problem.split(), "--configs")["configs"]
    report = on_device.json(*PROGRAM, *problem.split(), "--configs", "--fill", "integer")
    assert report["passed"] == report["sources"] == len(listed) > 1


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.rstrip(),
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.upper().replace("PAD_H_LO", "Pad H lo"),
        PLAIN.replace(",", " , ").replace("\n", "\n\n  "),
        PLAIN.replace(",", ";"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace("\n", ",,\n") + ",,,,\n",
        PLAIN.replace(",16,", ",16.0,"),
        "Layers, by size\n\n" + PLAIN + "# the end\n",
        "\n".join(",".join(f'"{field}"' for field in reversed(line.split(","))) for line in [HEADER, *ROWS]),
        "\n".join([HEADER + ",note", *(row + ',"a, ""b""\nc"' for row in ROWS)]),
    ],
    ids=range(13),
)
def test_files_as_people_save_them(evtc, text):
    assert problems_in(evtc, text) == PROBLEMS


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("n,w,c,k,s\n2,9,8,4,3", "--input 2x9x8 --filter 4x3x8"),
        ("n,d,h,w,c,k,t,r,s,stride_d\n2,1,1,9,8,4,1,1,3,2", "--input 2x1x9x8 --filter 4x1x3x8"),
        ("n,d,h,w,c,k,t,r,s\n2,2,1,9,8,4,1,1,3", "--input 2x2x1x9x8 --filter 4x1x1x3x8"),
        ("n,w,c,k,s,pad_d_hi\n2,9,8,4,3,1", "--input 2x1x1x9x8 --filter 4x1x1x3x8 --pad 0:1,0,0"),
    ],
)
def test_the_rank_of_a_row(evtc, text, shapes):
    assert problems_in(evtc, text) == [f"--conv fprop {shapes}"]


def test_sets_kinds_and_modes_choose_the_checks(evtc):
    found = problems_in(evtc, PLAIN, "--set", "TWO", "--conv", "dgrad,wgrad", "--mode", "correlation,convolution")
    sizes = "--input 1x4x4x8 --filter 8x1x1x8"
    assert found == [
        f"--conv {kind} {sizes}{mode}" for kind in ("dgrad", "wgrad") for mode in ("", " --mode convolution")
    ]


@pytest.mark.parametrize(
    ("text", "words", "cause"),
    [
        ("", "", "has no header"),
        ("\n".join(ROWS), "", "has no header"),
        (HEADER, "", "no rows"),
        (PLAIN.encode("utf-16"), "", "UTF-8"),
        (PLAIN.replace(",k,", ",kk,"), "", "sizes.csv:1: the header lacks the column 'k'"),
        (PLAIN.replace(",k,", ",N,"), "", "'n' is there twice"),
        (PLAIN.replace(",16,", ",x,"), "", "sizes.csv:2: k must be a whole number"),
        (PLAIN.replace(",16,", ",,"), "", "k must be a whole number"),
        (PLAIN.replace(",16,", ",-16,"), "", "not '-16'"),
        (PLAIN.replace(",16,", ",1.000,"), "", "not '1.000'"),
        (PLAIN.replace(",16,", ",99999999999999999999,"), "", "k must be a whole number"),
        (PLAIN.replace(",16,", ","), "", "the row has 11 fields, but the header has 12"),
        (PLAIN.replace("correlation", "cross"), "", "sizes.csv:3: mode must be"),
        (PLAIN.replace("two", '"two'), "", "never closed"),
        (PLAIN, "--set three", "its sets: one, two"),
        (PLAIN, "--pad 1", "--pad cannot go with --sizes"),
        (PLAIN, "--device cpu", "is the interpreter"),
    ],
    ids=range(17),
)
def test_bad_files_and_options_are_refused(evtc, text, words, cause):
    evtc.refuses(*PROGRAM, *write(evtc, text), *words.split(), saying=cause)


@pytest.mark.parametrize("words", ["--set one", "--jobs 2", "--time-limit 5"])
def test_options_of_a_sweep_need_one(evtc, words):
    evtc.refuses(*PROGRAM, *words.split(), saying="--sizes")


def test_an_unknown_column_is_pointed_out(evtc):
    done = evtc(*PROGRAM, *write(evtc, PLAIN.replace("stride_w", "strides")), "--tile", "7x7x7", status=2)
    assert "are ignored: 'strides'" in done.err


def test_a_missing_gpu_ends_the_sweep(evtc):
    evtc(*PROGRAM, *write(evtc, PLAIN), "--device", "cuda", status=3)


@only("sim", "cuda")
def test_it_goes_on_after_a_failure_and_says_how_to_repeat_it(on_device):
    """No f32 result is as close as that tolerance asks, unless the row has no elements."""
    text = "n,w,c,k,s,stride_w\n1,9,8,8,3,0\n1,40,8,8,3,1\n0,9,8,8,3,1"
    words = ["check", "-e", "D: f32 = exp(accum)", *write(on_device, text), "--atol", "0", "--fill", "gaussian"]
    report = on_device.json(*words, status=1)
    assert (report["passed"], report["failed"]) == (1, 2)
    assert [(each["line"], each["kind"]) for each in report["failures"]] == [(2, "refused"), (3, "wrong result")]
    commands = [
        line.removeprefix("To repeat it: ")
        for line in on_device(*words, status=1).out.splitlines()
        if line.startswith("To repeat")
    ]
    assert len(commands) == 2
    for command, status in zip(commands, (2, 1), strict=True):
        on_device(*shlex.split(command)[1:], status=status)


def test_progress_shows_only_on_a_terminal(evtc):
    words = [*PROGRAM, *write(evtc, PLAIN), "--tile", "7x7x7"]
    assert "\r" not in evtc(*words, status=2).err
    screen, terminal = pty.openpty()
    subprocess.run(
        [EXECUTABLE, *words], cwd=evtc.folder, env=evtc.environment, stdout=subprocess.DEVNULL, stderr=terminal
    )
    os.close(terminal)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    assert "] 1/2" in shown
