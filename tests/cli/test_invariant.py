"""With --invariant, a row's bits depend on that row alone."""

import random

import numpy as np
import pytest
from harness import few_on_sim, normal, only

pytestmark = only("sim", "cuda")

INT4 = "accum = A @ cast((unpack(B, u4, dim=0) - 8) * repeat(scale, 128, dim=0), f16)\n"

# Each has n, k, and the type of its operands. Its one output, D, keeps the rows.
PROGRAMS = {
    "long sums": ("D: f32 = accum", 72, 4096, "f16"),
    "f32": ("D: f32 = accum", 40, 200, "f32"),
    "fp8": ("D: f32 = matmul(A, B, scale_a=abs(C[:, :8]))", 72, 1024, "e4m3"),
    "int4": (INT4 + "D: f32 = accum", 72, 8192, "f16"),
    "norm": ("D: f32 = layer_norm(accum + C)", 520, 64, "f16"),
    "odd norm": ("D: f32 = softmax(accum * 0.1)", 331, 64, "f16"),
    "logsumexp": ("D: f32 = logsumexp(accum * 0.1, dim=-1)", 1000, 64, "f16"),
    "heads": ("D: f32 = rms_norm(reshape(accum, (size(0), -1, 64)))", 256, 64, "f16"),
    "input's norm": ("D: f32 = accum + sum(C, dim=1, keepdim=True)", 600, 64, "f16"),
    "middle axis": ("D: f32 = sum(reshape(accum + C, (size(0), -1, 3)), dim=1)", 900, 64, "f16"),
    "joined": ("D: f32 = concat((A[:, :40], A[:, 48:]), dim=1) @ concat((B[:40], B[48:]), dim=0)", 72, 200, "f16"),
}


def inputs_for(name, rows):
    program, n, k, dtype = PROGRAMS[name]
    stored = np.float32 if dtype == "f32" else np.float16
    inputs = {"A": normal((rows, k), stored, 1), "B": normal((n, k), stored, 2).T}
    if name == "int4":
        inputs |= {"B": normal((k // 8, n)).view(np.int32), "scale": normal((k // 128, n), np.float16)}
    return inputs | ({"C": normal((rows, n), seed=3)} if "C" in program else {})


def results_for(evtc, name, inputs, rows, options):
    program, _, _, dtype = PROGRAMS[name]
    chosen = {key: value[rows] if key in ("A", "C") else value for key, value in inputs.items()}
    return evtc.run(program, chosen, options=options + (" --dtype e4m3" if dtype == "e4m3" else "")).view(np.uint32)


@pytest.mark.parametrize("arch", few_on_sim(["", "--arch sm_80"], ""))
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_row_has_the_same_bits_among_any_others(on_device, device, name, arch):
    counts = [1, 2, 17, 33, 64, 130, 300, 1000, 4095] if device == "cuda" else [1, 20]
    inputs = inputs_for(name, 4096 if device == "cuda" else 70 if name == "int4" else 260)
    among_all = results_for(on_device, name, inputs, slice(None), f"--invariant {arch}")
    for count in counts:
        rows = np.random.default_rng(count).permutation(len(among_all))[:count]
        assert np.array_equal(results_for(on_device, name, inputs, rows, f"--invariant {arch}"), among_all[rows]), count


STEPS = [
    "x * 0.5 + C",
    "gelu(x)",
    "rms_norm(x)",
    "layer_norm(x + C)",
    "softmax(x * 0.2)",
    "cast(x, bf16)",
    "x - mean(C, dim=1, keepdim=True)",
    "x / (1 + var(x, dim=1, keepdim=True))",
    "reshape(rms_norm(reshape(x, (size(0), -1, 8))), (size(0), -1))",
    "reshape(softmax(reshape(x, (size(0), 4, -1)), dim=1), (size(0), -1))",
    "reshape(softmax(reshape(x, (size(0), 2, -1))), (size(0), -1))",
    "transpose(softmax(transpose(x), dim=0))",
    "concat((silu(x[:, 0::2]) * x[:, 1::2], x[:, 1::2]), dim=1)",
    "x[:, ::-1]",
]
ENDINGS = ["x", "sum(x, dim=1)", "logsumexp(x, dim=1)", "sum(x * C, dim=1, keepdim=True)", "sum(topk(x, 3)[0], dim=1)"]


@pytest.mark.parametrize("seed", few_on_sim(range(40), 0, 1, 34))
def test_random_programs_are_invariant(on_device, seed):
    dice = random.Random(seed)
    steps = ["x = accum", *(f"x = {step}" for step in dice.choices(STEPS, k=dice.randint(0, 3)))]
    program = "\n".join([*steps, f"D: f32 = {dice.choice(ENDINGS)}", "return D"])
    m, n, k = dice.choice([70, 264]), dice.choice([8, 64, 264, 1048]), dice.choice([24, 100, 1100])
    inputs = {"A": normal((m, k), np.float16), "B": normal((k, n), np.float16) / 8}
    inputs |= {"C": normal((m, n))} if "C" in program else {}
    options = "--invariant " + dice.choice(["", "", "--arch sm_80"])
    among_all = on_device.run(program, inputs, options=options)
    for rows in ([m - 1], dice.sample(range(m), dice.choice([2, 8, 64]))):
        some = {name: value if name == "B" else value[rows] for name, value in inputs.items()}
        assert on_device.run(program, some, options=options).tobytes() == among_all[rows].tobytes(), program


def test_without_it_the_bits_do_differ(on_device):
    inputs = inputs_for("norm", 260)
    few, many = (results_for(on_device, "norm", inputs, rows, "--fuse none") for rows in (slice(20), slice(None)))
    assert not np.array_equal(few, many[:20])


def test_it_does_not_matter_how_rows_are_grouped(on_device):
    inputs = {"A": normal((150, 200), np.float16), "B": np.stack([normal((200, 264), np.float16)] * 3)}
    program = "D: f32 = rms_norm(matmul(A, B, offsets=ends))"
    first, second = (
        on_device.run(program, inputs | {"ends": np.int32(ends)}, options="--invariant")
        for ends in ([0, 150, 150], [3, 70, 150])
    )
    assert np.array_equal(first.view(np.uint32), second.view(np.uint32))


def test_what_cannot_be_invariant_is_refused(evtc):
    conv = ("--conv", "fprop", "--input", "1x8x8x8", "--filter", "8x3x3x8")
    evtc.refuses("explain", "-e", "D = accum", *conv, "--invariant", saying="not of convolutions")
    evtc.refuses("explain", "-e", "D = accum", "--invariant=yes", saying="--invariant takes no value")
