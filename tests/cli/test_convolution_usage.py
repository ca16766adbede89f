"""How a convolution is stated on the command line, and what is refused."""

import numpy as np
import pytest
from convolutions import KINDS, PROBLEMS
from harness import assert_agrees, only

STRIDED = PROBLEMS["strided"]
SETTINGS = "--pad 2:0,0:1 --stride 2,3"
GOOD = "--input 1x8x8x16 --filter 8x3x3x16"


def shapes_of(report):
    return {entry["name"]: tuple(entry["shape"]) for entry in report["signature"]}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--input 1x8x8x16 --filter 8x3x3x12", "channels disagree: the activation has 16, but the filter has 12"),
        (f"{GOOD} --groups 2", "the activation has 8 in each group, but the filter has 16"),
        ("--input 1x8x8x16 --filter 9x3x3x5 --groups 3", "3 groups do not divide the 16 channels"),
        ("--input 1x8x8x16 --filter 9x3x3x8 --groups 2", "2 groups do not divide the 9 filters"),
        ("--input 1x8x2x16 --filter 8x3x3x16", "larger than the padded input: in width it spans 3, of 2"),
        (f"{GOOD} --dilation 5 --pad 1", "in height it spans 11 with its dilation, of 10"),
        ("--input 1x8x8x16 --filter 8x0x3x16", "the filter has a height of 0"),
        ("--input 1x8x8x16 --filter 8x3x16", "must have one rank"),
        ("--input 8x16 --filter 8x16", "--input takes 3, 4 or 5 extents"),
        (f"{GOOD} --stride 0", "--stride takes up to three whole numbers from 1"),
        (f"{GOOD} --stride 1,0", "--stride takes"),
        (f"{GOOD} --stride 1:2", "--stride takes"),
        (f"{GOOD} --dilation 0", "--dilation takes"),
        (f"{GOOD} --groups 0", "--groups takes"),
        (f"{GOOD} --pad -1", "not negative"),
        (f"{GOOD} --pad 1:", "--pad takes"),
        (f"{GOOD} --pad 1,1,1", "--pad has 3 values, but the convolution is 2-D"),
        (f"{GOOD} --pad 4294967297", "--pad takes"),
        (f"{GOOD} --pad 2147483647", "a size overflows"),
        ("--input 1x8x1 --filter 1x281474976710656x1 --dilation 2147483647", "a size overflows"),
        ("--input 4294967296x4294967296x4294967296x1 --filter 1x1x1x1", "a size overflows"),
        ("--input 1x8x8x16", "give --filter"),
        ("--filter 8x3x3x16", "give --input"),
        (f"{GOOD} --gemm 8x8x8", "--gemm is for a GEMM"),
        (f"{GOOD} --layout-b row", "--layout-b is for a GEMM"),
        (f"{GOOD} --mode correlation,convolution", "several values only with"),
        (f"{GOOD} --mode cross", "--mode takes correlation|convolution"),
        (f"{GOOD} --interleave 16", "--interleave takes 32 or 64"),
        ("--input 1x8x8x48 --filter 32x1x1x48 --dtype i8 --interleave 32", "48 channels are not a multiple"),
        ("--input 1x8x8x64 --filter 96x1x1x64 --dtype i4 --interleave 64", "96 channels are not a multiple"),
        ("--input 1x8x8x64 --filter 64x1x1x64 --interleave 32", "for i8 and u8 operands"),
        ("--input 1x8x8x64 --filter 64x1x1x64 --dtype i8 --interleave 64", "64 for i4"),
    ],
)
def test_bad_problems_are_refused_by_name(evtc, kind, words, cause):
    evtc.refuses("check", "-e", "D = accum", "--conv", kind, *words.split(), saying=cause)


@pytest.mark.parametrize("option", ["--input 1x8x8x16", "--pad 1", "--mode convolution", "--interleave 32"])
def test_a_convolution_needs_its_kind(evtc, option):
    evtc.refuses("explain", "-e", "D = accum", *option.split(), saying="add --conv")


@only("sim", "cuda")
def test_more_memory_than_there_is(on_device):
    words = "--conv fprop --input 4096x4096x4096x512 --filter 512x1x1x512"
    assert "memory" in on_device("check", "-e", "D = accum", *words.split(), status=3).err


@pytest.mark.parametrize(
    ("kind", "open_shape"), [("fprop", ""), ("dgrad", "--input 2x12x9x64"), ("wgrad", "--filter 64x3x2x64")]
)
def test_files_need_only_the_shape_that_they_leave_open(evtc, kind, open_shape):
    inputs = STRIDED.operands(kind)
    result = evtc.run("D = accum", inputs, options=f"--conv {kind} {SETTINGS} {open_shape}")
    assert_agrees(result, STRIDED.accum(kind, inputs))


@pytest.mark.parametrize(("kind", "smallest"), [("dgrad", (2, 11, 7, 64)), ("wgrad", (64, 3, 2, 64))])
def test_a_shape_that_is_left_open_is_the_smallest(evtc, kind, smallest):
    words = ["--conv", kind, *SETTINGS.split(), *evtc.bind(STRIDED.operands(kind)), "--out", "D=d.npy"]
    report = evtc.json("run", "-e", "D = accum", *words)
    assert evtc.load("d.npy").shape == smallest
    assert any("the smallest" in note for note in report["notes"])


@pytest.mark.parametrize(
    ("kind", "words", "cause"),
    [
        ("fprop", "--input 2x12x9x32", "--input gives A the shape (2, 12, 9, 32), but --in gives it (2, 12, 9, 64)"),
        ("dgrad", "--input 2x14x9x64", "the shape (2, 7, 3, 64), but --in gives it (2, 6, 3, 64)"),
        ("dgrad", "--input 3x12x9x64", "the sizes disagree"),
        ("wgrad", "--filter 32x3x2x64", "the sizes disagree"),
    ],
)
def test_options_must_agree_with_files(evtc, kind, words, cause):
    words = ["--conv", kind, *SETTINGS.split(), *words.split(), *evtc.bind(STRIDED.operands(kind))]
    evtc.refuses("run", "-e", "D = accum", *words, "--out", "D=d.npy", saying=cause)


@pytest.mark.parametrize("a", [1.5, np.ones((8, 8), np.float16)])
def test_operands_must_have_a_convolutions_rank(evtc, a):
    words = evtc.bind({"A": a, "B": np.ones((8, 8), np.float16)})
    evtc.refuses("run", "-e", "D = accum", "--conv", "fprop", *words, "--out", "D=d.npy", saying="3, 4 or 5")


def test_the_report_states_the_problem(evtc):
    words = "--CONV DGrad --input 2X12x9x64 --filter 64x3x2x32 --pad 2:0,0:1 --stride 2,2 --groups 2 --mode Convolution"
    report = evtc.json("explain", "-e", "D = accum + bias + C", *words.split())
    assert report["problem"] == (
        "--conv dgrad --input 2x12x9x64 --filter 64x3x2x32 --pad 2:0,0:1 --stride 2 --groups 2 --mode convolution"
    )
    activation = (2, 12, 9, 64)
    assert shapes_of(report) == {
        "A": (2, 6, 5, 64),
        "B": (64, 3, 2, 32),
        "bias": (64,),
        "C": activation,
        "D": activation,
    }


@pytest.mark.parametrize("settings", ["", "--stride 2,1,2 --groups 2", "--dtype i4 --interleave 64"])
@pytest.mark.parametrize("kind", KINDS)
def test_sizes_are_picked_if_none_are_given(evtc, kind, settings):
    report = evtc.json("emit", "-e", "D = accum", "--conv", kind, *settings.split())
    assert any("no sizes were given" in note for note in report["notes"])
    assert "__global__" in report["code"]


def test_problems_share_their_source(evtc):
    problems = [
        "--input 32x28x28x128 --filter 128x3x3x128 --pad 1",
        "--input 24x60x62x192 --filter 128x2x5x192 --pad 0:1,2 --stride 2,3 --dilation 2,1",
    ]
    settings = "--conv fprop --tile 128x128x64 --cluster 1 --schedule pingpong --split-k 1"
    first, second = (
        evtc("emit", "-e", "D = relu(accum + bias)", *f"{settings} {each}".split()).out for each in problems
    )
    assert first == second


@pytest.mark.parametrize("kind", KINDS)
def test_the_printed_program_of_an_interleaved_problem_is_the_plain_one(evtc, kind):
    program = "A = abs(A)\nD: i8 = accum + C\nS = sum(reshape(C, (-1, 8)), dim=0)\nreturn D, S"
    words = ["emit", "-e", program, "--format", "ir", *STRIDED.options(kind).split(), "--dtype", "i8"]
    printed = evtc(*words, "--interleave", "32").out
    assert "permute" not in printed
    inputs = {**STRIDED.operands(kind, np.int8), "C": np.ones(STRIDED.accum_shape(kind), np.float32)}
    options = f"{STRIDED.options(kind)} --interleave 32"
    for ours, again in zip(*(evtc.run(text, inputs, "D S", options) for text in (program, printed)), strict=True):
        assert_agrees(again, ours)
