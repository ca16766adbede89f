"""Options, help, JSON, exit statuses and bad programs."""

import re
import shlex

import numpy as np
import pytest
from harness import assert_agrees, integers, operands, product

COMMANDS = ["run", "check", "emit", "explain", "bench", "tune", "fuzz"]
RELU = "D = relu(accum + alpha) + C"


def test_version(evtc):
    version = evtc.json("--version")["version"]
    assert re.fullmatch(r"\d+\.\d+\.\d+", version)
    assert evtc("--version").out == f"evtc {version}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_the_command_and_its_examples_parse(evtc, command):
    assert f"\n  {command} " in evtc("--help").out
    text = evtc(command, "--help").out
    assert text == evtc("help", command).out == evtc.json(command, "-h")["help"]
    examples = re.findall(r"^  evtc ([^|\n]*)", text.replace("\\\n", ""), re.MULTILINE)
    assert len(examples) >= 2
    for example in examples:
        assert evtc(*shlex.split(example.replace("--json", "")), "--help").out == text


def test_options_may_be_spelled_in_several_ways(evtc):
    plain = "--gemm 256x512x128 --dtype bf16 --layout-a col --arch sm_90a --math precise --format cuda"
    other = "--GEMM=256X512X128 --type A=torch.BFloat16 --type=B=bfloat16 --layout-a=COL --arch SM_90 --math Precise"
    assert evtc("emit", "-e", RELU, *plain.split()).out == evtc("emit", *other.split(), "-", stdin=RELU.encode()).out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "no command"),
        ("chekc", "did you mean 'check'?"),
        ("--gemm 8x8x8 check", "the command comes first"),
        ("check", "no program"),
        ("check absent.evt", "absent.evt"),
        ("check .", "Is a directory"),
        ("check 'D = accum'", "put -e before it"),
        ("check -e D=accum other.evt", "there is a program already"),
        ("check -e D=accum -e D=accum", "twice"),
        ("run - --in A=A.npy B=B.npy", "needs its own option"),
        ("check - --splitk 2", "did you mean '--split-k'?"),
        ("check - -gemm 8x8x8", "did you mean '--gemm'?"),
        ("check - --frobnicate", "unknown option '--frobnicate'"),
        ("check - --out D=d.npy", "check does not take --out"),
        ("check - --gemm", "--gemm needs a value"),
        ("check - --dump --seed 1", "--dump needs a value"),
        ("explain - --configs=yes", "takes no value"),
        *(
            (f"check - --gemm {sizes}", "MxNxK")
            for sizes in ("8x8", "8x8x8x", "-8x8x8", "1x" * 9 + "1", "8,8,8", "9" * 30)
        ),
        ("check - --gemm 100000000x100000000x100000000", "too large"),
        ("check - --tile 0x0x0", "positive"),
        ("check - --dtype flaot16", "f32|tf32|f16"),
        ("check - --dtype bff16", "did you mean 'bf16'?"),
        ("check - --fill integer,gausian", "did you mean 'gaussian'?"),
        ("check - --device gpu", "auto|cuda|sim|cpu"),
        ("check - --device cpu", "use sim or cuda"),
        ("check - --arch sm_70", "sm_70 is not supported"),
        ("check - --arch hopper", "such as sm_80"),
        *((f"check - --split-k {count}", "whole number from 1") for count in ("0", "-1", "2.5", "4294967297", "''")),
        ("check - --seed -1", "whole number from 0"),
        *((f"check - --atol {number}", "finite number") for number in ("-1", "nan", "1e-3x")),
        ("check - --in alpha", "NAME=VALUE"),
        ("check - --in alpha=1,5", "neither a number"),
        ("check - --in alpha=1 --in alpha=2", "'alpha' twice"),
        ("check - --type C=f16 --type C=f32", "'C' twice"),
        ("check - --type Q=f32", "'Q'"),
        ("check - --in A=A.npy", "B is missing"),
        ("check - --in A=A.npy --gemm 2x3x5", "(2, 5), but --in gives it (2, 4)"),
        ("check - --in A=A.npy --in B=B.npy --gemm 7x2x3x4", "(7, 2, 4)"),
        ("check - --in A=A.npy --in B=A.npy", "(2, 4)"),
        ("check - --in A=1 --in B=2", "A"),
        ("check -e 'count: i32; D = accum + count' --in count=1.5", "whole numbers"),
        ("check -e 'D = accum * random(seed)' --in seed=0.5", "whole numbers"),
        ("bench -", "--gemm"),
        ("bench - --gemm 8x8x8 --device sim", "GPU"),
        ("bench - --gemm 8x8x8 --fill integer,sparse", "one --fill"),
    ],
)
def test_a_bad_command_line_is_refused_with_the_cause(evtc, line, cause):
    evtc.bind(operands(2, 3, 4))
    evtc.refuses(*shlex.split(line), stdin=RELU.encode(), saying=cause)
    report = evtc.json(*shlex.split(line), stdin=RELU.encode(), status=2)
    assert cause in report["error"]
    assert report["status"] == 2


@pytest.mark.parametrize(
    ("line", "causes"),
    [
        ("--in B=B.npy --in C=C.npy --in alpha=1 --out D=d.npy", ["A is missing"]),
        ("--in a=A.npy --in B=B.npy --in C=C.npy --in alpha=1 --out D=d.npy", ["A is missing", "'a'"]),
        ("{operands} --in C=C.npy --out D=d.npy", ["missing input 'alpha'", "--in alpha=NUMBER"]),
        ("{operands} --out D=d.npy", ["'alpha'", "'C'", "--in C=FILE"]),
        ("{operands} --in C=C.npy --in alhpa=1 --out D=d.npy", ["'alhpa'", "did you mean 'alpha'"]),
        ("{operands} --in C=C.npy --in alpha=1 --in D=C.npy --out D=d.npy", ["no input 'D'"]),
        ("{operands} --in C=absent.npy --in alpha=1 --out D=d.npy", ["absent.npy", "No such file"]),
        ("{operands} --in C=A.npy --in alpha=1 --out D=d.npy", ["(2, 3)", "(2, 4)"]),
        ("{operands} --in C=C.npy --in alpha=1", ["missing output 'D'"]),
        ("{operands} --in C=C.npy --in alpha=1 --out d=d.npy", ["no output 'd'", "did you mean 'D'"]),
        ("{operands} --in C=C.npy --in alpha=1 --out D=d.npy --out C=e.npy", ["no output 'C'"]),
        ("{operands} --in C=C.npy --in alpha=1 --out D=- --json", ["only the JSON"]),
    ],
)
def test_run_refuses_wrong_bindings_before_it_looks_for_a_device(evtc, line, causes):
    evtc.bind({**operands(2, 3, 4), "C": integers((2, 3))})
    (evtc.folder / "d.npy").write_bytes(b"earlier")
    words = line.format(operands="--in A=A.npy --in B=B.npy").split()
    evtc.refuses("run", "-e", RELU, *words, "--device", "cuda", saying=causes)
    assert (evtc.folder / "d.npy").read_bytes() == b"earlier"


def doubling_helpers(levels):
    helpers = [f"def f{level + 1}(x):\n    return f{level}(f{level}(x))\n" for level in range(levels)]
    return "def f0(x):\n    return x + 1\n" + "".join(helpers) + f"D = f{levels}(accum)\n"


BAD_PROGRAMS = {
    "empty": ("", "empty"),
    "only a comment": ("# nothing\n", "empty"),
    "no use of accum": ("D = C + 1", "accum"),
    "misspelt function": ("D = rleu(accum)", "'relu'"),
    "unfinished": ("D = relu(accum", "error"),
    "max of two": ("D = max(accum, 0)", "maximum"),
    "conditional": ("D = accum if C else 0", "where"),
    "updated input": ("C += accum", "'C'"),
    "recursion": ("def f(x):\n    return f(x)\nD = f(accum)", "recurs"),
    "a zero byte": ("D = accum\0 + 1", "error"),
    "deep brackets": ("D = " + "(" * 100_000 + "accum" + ")" * 100_000, "limit"),
    "deep signs": ("D = " + "-" * 100_000 + "accum", "too deep"),
    "too long": ("D = accum" + " + 1" * 5_000_000, "limit"),
    "too large once inlined": (doubling_helpers(60), "limit"),
}


@pytest.mark.parametrize("name", BAD_PROGRAMS)
def test_a_bad_program_is_refused_with_the_cause(evtc, name):
    program, cause = BAD_PROGRAMS[name]
    (evtc.folder / "kernel.cu").write_bytes(b"earlier")
    evtc.refuses("emit", "-", "-o", "kernel.cu", stdin=program.encode(), saying=cause)
    assert (evtc.folder / "kernel.cu").read_bytes() == b"earlier"


@pytest.mark.parametrize(
    ("program", "added"),
    [
        ("D: f32 = " + "(1 + " * 200 + "accum" + ")" * 200, 200),
        ("D = accum\n" + "D = D + 1\n" * 10_000 + "D: f32 = D", 10_000),
    ],
    ids=["200 levels", "10,000 nodes"],
)
def test_large_programs_are_within_the_limits(evtc, program, added):
    inputs = operands(2, 3, 4)
    assert_agrees(evtc.run(program, inputs), product(inputs) + added)


def test_an_error_in_the_program_has_a_place(evtc):
    (evtc.folder / "bad.evt").write_text("x = accum\nD = rleu(x)\n")
    message = evtc("emit", "bad.evt", "--gemm", "8x8x8", status=2).err
    assert re.fullmatch(r"bad.evt:2:5: error: .*\n *D = rleu\(x\)\n +\^~*\n", message)
    report = evtc.json("emit", "bad.evt", status=2)
    assert (report["line"], report["column"]) == (2, 5)


@pytest.mark.parametrize("text", [b'"\\\n\t\x01\x7f', b"\xff\xfe\xc3", b"\xed\xa0\x80\xc0\xaf", "é€😀".encode() * 900])
def test_json_is_valid_whatever_the_bytes(evtc, text):
    for words in ([text], ["emit", text], ["emit", b"--" + text], ["emit", "-e", b"D = $" + text]):
        assert evtc.json(*words, status=2)["error"]
    assert evtc.json("emit", "-e", "D = accum", "-o", b"file" + text[:9])["path"].startswith("file")


def test_json_keeps_valid_text_and_replaces_the_rest(evtc):
    assert "'é😀\ufffd\"x'" in evtc.json("é😀".encode() + b'\xff"x', status=2)["error"]


def test_without_a_gpu_run_interprets_and_says_so(evtc):
    inputs = {"A": np.ones((2, 4)), "B": np.ones((4, 3))}
    words = ["run", "-e", "D = accum", *evtc.bind(inputs), "--out", "D=d.npy"]
    done = evtc(*words)
    assert done.out == ""
    report = evtc.json(*words)
    assert report["device"] == "cpu"
    assert done.err == "".join(f"evtc: note: {note}\n" for note in report["notes"])
    assert "--device cpu" in done.err
    assert report["signature"][-1] == {
        "name": "D",
        "role": "output",
        "type": "f32",
        "shape": [2, 3],
        "strides": [3, 1],
        "by_value": False,
    }


@pytest.mark.parametrize("words", [["check", "--device", "cuda"], ["bench"], ["tune"]])
def test_a_missing_gpu_is_status_3(evtc, words):
    assert evtc.json(*words, "-e", RELU, "--gemm", "8x8x8", status=3)["status"] == 3


def test_missing_memory_is_status_3(evtc):
    inputs = evtc.bind({"A": np.zeros((2**23, 0), np.float16), "B": np.zeros((0, 2**24), np.float16)})
    evtc.environment["ASAN_OPTIONS"] = "allocator_may_return_null=1"
    assert "memory" in evtc("run", "-e", "D = accum", *inputs, "--out", "D=d.npy", status=3).err
