"""emit, explain and bench."""

import re

import numpy as np
import pytest
from harness import assert_agrees, integers, normal, only, operands, product

RELU = ("-e", "D = relu(accum + alpha) + C", "--gemm", "4096x4096x4096")


@pytest.mark.parametrize(
    ("name", "extension", "mark"),
    [
        ("cuda", "cu", b"wgmma"),
        ("ptx", "ptx", b".target sm_90a"),
        ("cubin", "cubin", b"\x7fELF"),
        ("ir", "evt", b"accum + alpha"),
        ("dot", "DOT", b"digraph"),
    ],
)
def test_every_format_goes_to_standard_output_or_a_file(evtc, name, extension, mark):
    code = evtc("emit", *RELU, "--format", name).stdout
    assert mark in code
    assert name == "cubin" or b"\0" not in code
    report = evtc.json("emit", *RELU, "-o", f"kernel.{extension}")
    assert (evtc.folder / report["path"]).read_bytes() == code
    assert (report["format"], report["bytes"], report["arch"]) == (name, len(code), "sm_90a")
    if name != "cubin":
        assert evtc.json("emit", *RELU, "--format", name)["code"] == code.decode()


def test_cuda_is_self_contained_and_holds_no_scalar(evtc):
    source = evtc("emit", *RELU, "--in", "alpha=1.5").out
    assert not re.search(r"^\s*#\s*include", source, re.MULTILINE)
    assert source == evtc("emit", *RELU, "--in", "alpha=7").out


def test_an_older_architecture_gets_its_own_mainloop(evtc):
    ptx = evtc("emit", *RELU, "--arch", "sm_80", "--format", "ptx").out
    assert ".target sm_80" in ptx
    assert "mma.sync" in ptx
    assert "wgmma" not in ptx


def test_the_ir_is_a_program_with_the_same_results(evtc):
    program = "x = gelu(accum + bias); gate, up = chunk(x, 2); D = gate * up; S = logsumexp(x * alpha, dim=0)"
    inputs = {**operands(5, 8, 7), "bias": normal((8,)), "alpha": 0.3}
    printed = evtc("emit", "-e", program, *evtc.bind(inputs), "--format", "ir").out
    for again, first in zip(evtc.run(printed, inputs, "D S"), evtc.run(program, inputs, "D S"), strict=True):
        assert again.tobytes() == first.tobytes()


AWKWARD_NAMES = [
    "float",
    "threadIdx",
    "__global__",
    "int",
    "this",
    "node",
    "digraph",
    "main",
    "u32",
    "op_add",
    "__CUDA_ARCH__",
    "DEVICE",
    "cos",
]
AWKWARD_PROGRAM = f'''"""A docstring with */, /* and "quotes" \\\\"""
# */ #error a comment "]; }} ??/
struct = accum + {" + ".join(AWKWARD_NAMES)}  # ends in a backslash \\
template = struct * 2
__shared__ = sum(template, dim=0)
return template, __shared__
'''


def test_names_and_comments_are_harmless_in_kernels(on_device):
    sides = {name: integers([(), (16,), (8, 16)][seed % 3], seed=seed) for seed, name in enumerate(AWKWARD_NAMES)}
    inputs = {**operands(8, 16, 8), **{name: np.asarray(side) for name, side in sides.items()}}
    doubled, sums = on_device.run(AWKWARD_PROGRAM, inputs, "template __shared__")
    expected = 2 * (product(inputs) + sum(sides.values()))
    assert_agrees(doubled, expected)
    assert_agrees(sums, expected.sum(axis=0))


def test_names_and_comments_are_harmless_to_nvrtc_and_graphviz(evtc):
    (evtc.folder / "odd *").mkdir()
    path = evtc.folder / 'odd */ "name\n.evt'
    path.write_text(AWKWARD_PROGRAM)
    assert evtc("emit", path, "--format", "cubin").stdout.startswith(b"\x7fELF")
    graph = evtc("emit", path, "--format", "dot").out
    assert "threadIdx" in graph
    structure = re.sub(r'"(\\.|[^"\\])*"', "", graph)
    assert '"' not in structure
    assert structure.count("{") == structure.count("}") == structure.count("digraph") == 1
    assert not re.search(r"float|threadIdx|__global__|template|#error", structure)


def test_explain_in_json(evtc):
    report = evtc.json("explain", *RELU)
    assert [tensor["name"] for tensor in report["signature"]] == ["A", "B", "alpha", "C", "D"]
    assert (report["arch"], report["mainloop"], report["kernels"]) == ("sm_90a", "wgmma", 1)
    assert (report["flops"], report["workspace_bytes"]) == (2 * 4096**3, 0)
    assert report["bytes_moved"] == pytest.approx(4 * 2 * 4096**2, abs=4)
    (launch,) = report["launches"]
    assert 32 <= launch["registers"] <= 255
    assert launch["spill_bytes"] == 0
    assert 0 < launch["shared_bytes"] <= 227 * 1024


def test_explain_in_text_says_the_same(evtc):
    report, text = evtc.json("explain", *RELU), evtc("explain", *RELU).out
    assert re.search(r"B: f16\[4096, 4096\] +operand, column-major\n +alpha: f32 +input, by value", text)
    registers = f"{report['launches'][0]['registers']} registers"
    for part in [
        registers,
        report["config"]["options"],
        "128.00 MiB",
        *report["dag"].splitlines(),
        *report["decisions"],
    ]:
        assert part in text


def test_explain_says_what_was_not_fused(evtc):
    report = evtc.json("explain", "-e", "D = softmax(accum, dim=-1)", "--gemm", "256x8192x64")
    assert report["kernels"] == len(report["launches"]) > 1
    assert report["workspace_bytes"] > 0
    assert report["decisions"]


def test_listed_configurations_can_be_asked_for(evtc):
    report = evtc.json("explain", *RELU, "--configs")
    assert report["config"] in report["configs"]
    assert f"* {report['config']['options']}\n" in evtc("explain", *RELU, "--configs").out
    other = next(config for config in report["configs"] if config["tile"] != report["config"]["tile"])
    assert evtc.json("explain", *RELU, *other["options"].split())["config"] == other


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--tile 17x32x5", "17x32x5"),
        ("--alignment 3", "alignment"),
        ("--stages 99", "shared"),
        ("--cluster 3", "cluster"),
    ],
)
def test_an_impossible_configuration_is_refused_with_the_reason(evtc, options, cause):
    evtc.refuses("emit", *RELU, *options.split(), saying=cause)


@only("cuda")
@pytest.mark.parametrize("program", ["D = relu(accum + alpha) + C", "S = sum(accum * bias, dim=0)"])
def test_bench(on_device, program):
    words = ("bench", "-e", program, "--gemm", "512x512x256")
    report = on_device.json(*words)
    assert 0 < report["fastest_us"] <= report["time_us"] <= report["slowest_us"]
    assert report["tflops"] == pytest.approx(2 * 512 * 512 * 256 / report["time_us"] / 1e6)
    assert report["compile_ms"] > 0
    assert re.search(r"A: f16\[512, 256\].*TFLOP/s", on_device(*words, "--fill", "integer").out, re.DOTALL)
