"""Mistakes that GEMM libraries and compilers are prone to, each with its right value."""

import os

import numpy as np
import pytest
from harness import assert_agrees, few_on_sim, integers, only, operands, product, rarely_sim, zero_operands

NAN = np.nan


def giving(accum, **inputs):
    """f32 operands whose product is `accum`."""
    b = np.atleast_2d(np.float32(accum))
    return {"A": np.eye(len(b), dtype=np.float32), "B": b, **inputs}


def ones(*shape, dtype=np.float16):
    return np.ones(shape, dtype)


def pitfall(name, program, inputs, expected, options="", atol=0.0, simulated=False):
    return pytest.param(program, inputs, expected, options, atol, id=name, marks=() if simulated else rarely_sim)


PITFALLS = [
    pitfall("D is read again", "D = accum; E = relu(D) + 1", giving([-1, 2]), {"D": [[-1, 2]], "E": [[1, 3]]}),
    pitfall(
        "shared node, dead branch",
        "t = relu(accum); u = t * C; D = (t + 2) + t; return D",
        giving([-1, 3], C=np.float32([[5, 7]])),
        {"D": [[2, 8]]},
    ),
    pitfall(
        "one value twice in an op",
        "D = accum * accum + tanh(C - C)",
        giving([3, -2], C=np.float32([[5, 7]])),
        {"D": [[9, 4]]},
    ),
    pitfall(
        "broadcast axis",
        "D = accum + bias",
        giving(np.zeros((3, 3)), bias=np.float32([1, 2, 3])),
        {"D": [[1, 2, 3]] * 3},
    ),
    pitfall(
        "two GELUs",
        "D = gelu(accum); E = gelu_tanh(accum)",
        giving([-3]),
        {"D": [[-0.0040497]], "E": [[-0.0036374]]},
        atol=5e-8,
    ),
    pitfall(
        "a written cast is kept",
        "D: f32 = cast(accum, bf16) - 256; E: f32 = accum - 256",
        {"A": np.float32([[256, 1]]), "B": ones(2, 1)},
        {"D": [[0]], "E": [[1]]},
        "--dtype bf16",
    ),
    pitfall(
        "no silent tf32",
        "D = accum",
        {"A": np.full((8, 8), 1 + 2**-12, np.float32), "B": np.eye(8, dtype=np.float32)},
        {"D": np.full((8, 8), 1.000244140625)},
        simulated=True,
    ),
    pitfall(
        "types mix freely",
        "D: f32 = accum + bias",
        {"A": 0 * ones(1, 1), "B": ones(1, 1), "bias": np.float32([1 + 2**-12])},
        {"D": [[1.000244140625]]},
        "--dtype e4m3",
    ),
    pitfall(
        "NaN is kept",
        "D = relu(accum + C); X = max(D, dim=1)",
        giving([0, 0], C=np.float32([[NAN, 1]])),
        {"D": [[NAN, 1]], "X": [NAN]},
    ),
    pitfall("fp8 saturates", "D: e4m3 = accum", giving([448, 464, 465, -1000]), {"D": [[448, 448, 448, -448]]}),
    pitfall("maths after a reduction", "F = sqrt(sum(accum * accum, dim=1))", giving(ones(2, 1024)), {"F": [32, 32]}),
    pitfall(
        "reshape, then reduce",
        "S = sum(reshape(accum, (2, 2, 2, 2)), dim=(1, 3))",
        giving(np.arange(16).reshape(4, 4)),
        {"S": [[10, 18], [42, 50]]},
    ),
    pitfall(
        "stale state",
        "S = sum(accum, dim=0); X = max(accum, dim=0)",
        giving(-ones(7, 3)),
        {"S": [-7] * 3, "X": [-1] * 3},
        simulated=True,
    ),
    pitfall(
        "a tile's padding is counted",
        "S = sum(exp(accum), dim=1)",
        giving(0 * ones(2, 3)),
        {"S": [3, 3]},
        simulated=True,
    ),
    pitfall(
        "half-width output",
        "x = reshape(accum, (1, 2, 2)); D = silu(x[:, :, 0]) * x[:, :, 1]",
        giving([0, 5, 1, 2]),
        {"D": [[0, 1.4621172]]},
        atol=5e-7,
    ),
    pitfall(
        "a row wider than a tile",
        "D = softmax(accum, dim=1)",
        giving(500 * ones(4, 8192)),
        {"D": np.full((4, 8192), 1 / 8192)},
    ),
]


@pytest.mark.parametrize(("program", "inputs", "expected", "options", "atol"), PITFALLS)
def test_values(on_device, program, inputs, expected, options, atol):
    results = on_device.run(program, inputs, " ".join(expected), options)
    for result, value in zip(results if len(expected) > 1 else [results], expected.values(), strict=True):
        assert_agrees(result, value, atol=atol)


def test_an_output_may_take_the_name_of_an_input(evtc):
    program = "X, Y = Y + accum, X; return X, Y"
    printed = evtc(
        "emit", "-e", program, "--gemm", "1x2x1", "--dtype", "f32", "--format", "ir", "-o", "-"
    ).stdout.decode()
    inputs = giving(np.float32([[1, 2]]), X=np.float32([[10, 20]]), Y=np.float32([[100, 200]]))
    for text in (program, printed):
        x, y = evtc.run(text, inputs, "X Y")
        assert_agrees(x, np.float32([[101, 202]]))
        assert_agrees(y, np.float32([[10, 20]]))


def test_a_vector_does_not_broadcast_along_the_first_axis(evtc):
    inputs = giving(np.zeros((3, 2)), bias=np.float32([1, 2, 3]))
    evtc.refuses("run", "-e", "D = accum + bias", *evtc.bind(inputs), "--out", "D=d.npy", saying=["(3, 2)", "(3,)"])


def test_maths_after_a_reduction_stores_no_matrix(evtc):
    report = evtc.json("explain", "-e", "F = sqrt(sum(accum * accum, dim=1))", "--gemm", "2x1024x8")
    assert report["workspace_bytes"] < 2 * 1024 * 2


def test_a_half_width_output_takes_one_kernel(evtc):
    program = "x = reshape(accum, (1, 2, 2)); D = silu(x[:, :, 0]) * x[:, :, 1]"
    assert evtc.json("explain", "-e", program, "--gemm", "1x4x8")["kernels"] == 1


@pytest.mark.parametrize("slices", few_on_sim([1, 2, 3, 7], 3))
def test_the_epilogue_never_sees_a_partial_sum(on_device, slices):
    inputs = {"A": ones(8, 4096), "B": np.concatenate([-ones(2048, 8), 2 * ones(2048, 8)])}
    result = on_device.run("D: f32 = relu(accum + 1)", inputs, options=f"--split-k {slices}")
    assert_agrees(result, np.full((8, 8), 2049))


@rarely_sim
@only("sim", "cuda")
@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
def test_every_configuration_gives_the_same_bits(on_device, arch):
    program = "D = accum + bias + C"
    inputs = {**operands(100, 256, 256), "bias": integers((256,)), "C": integers((100, 256))}
    configs = on_device.json("explain", "-e", program, *on_device.bind(inputs), "--arch", arch, "--configs")["configs"]
    assert len(configs) > 1
    expected = np.float16(product(inputs) + inputs["bias"] + inputs["C"]) + 0
    for config in configs:
        result = on_device.run(program, inputs, options=f"--arch {arch} {config['options']}")
        assert result.tobytes() == expected.tobytes(), config["options"]


@pytest.mark.parametrize(("layout_a", "layout_b"), few_on_sim([(a, b) for a in ("row", "col") for b in ("row", "col")]))
def test_the_tail_of_k(on_device, layout_a, layout_b):
    for k in (1, 3, 40, 133):
        inputs = {"A": ones(6, 1, k), "B": ones(6, k, 64)}
        result = on_device.run("D = accum", inputs, options=f"--layout-a {layout_a} --layout-b {layout_b}")
        assert_agrees(result, np.full((6, 1, 64), k))


@pytest.mark.parametrize(
    "shape", [pytest.param((65537, 8), marks=only("cpu", "cuda")), pytest.param((16777216,), marks=only("cuda"))]
)
def test_more_tiles_than_a_grid_dimension_holds(on_device, shape):
    result = on_device.run("D = accum + 1", {"A": ones(*shape, 8), "B": ones(*shape[:-1], 8, 8)})
    assert result.shape == (*shape, 8)
    assert (result.view(np.uint16) == np.float16(9).view(np.uint16)).all()


@only("cpu", "cuda")
def test_an_output_may_replace_the_file_of_an_input(on_device):
    on_device("run", "-e", "D = accum + C", *on_device.bind(giving([1], C=ones(1, 1))), "--out", "D=C.npy")
    assert on_device.load("C.npy").item() == 2


def test_few_kernels_serve_every_m(evtc):
    sizes = sorted({*range(1, 4097, 97), *(2**power + step for power in range(1, 12) for step in (-1, 0, 1)), 4096})
    sources = {evtc("emit", "-e", "D = relu(accum + bias)", "--gemm", f"{m}x4096x4096").out for m in sizes}
    assert len(sources) <= 8


def test_a_changed_file_with_the_same_time_stamp_gets_a_new_kernel(on_device):
    path = on_device.folder / "program.evt"
    for constant in ("1        ", "1.0000001"):
        path.write_text(f"D: f32 = accum + {constant}")
        os.utime(path, (10**9, 10**9))
        on_device("run", path, *on_device.bind({"A": 0 * ones(8, 8), "B": ones(8, 8)}), "--out", "D=d.npy")
        assert_agrees(on_device.load("d.npy"), np.full((8, 8), np.float32(constant)))


@pytest.mark.parametrize(
    ("transform", "dtype", "is_exact"),
    [
        ("B * s", "e4m3", False),
        ("exp(B)", "e5m2", False),
        ("B * 2", "e4m3", False),
        ("cast(B * s, bf16)", "e4m3", False),
        ("where(B > 0, B, 0.3)", "e4m3", False),
        ("B * s", "i8", False),
        ("B - 128", "u8", False),
        ("B + 1", "i4", False),
        ("B * s", "bf16", True),
        ("-abs(relu(B)) * (s > 0)", "e4m3", True),
        ("cast(B * s, e4m3)", "e4m3", True),
        ("where(B > 0, B, 0.5)", "e5m2", True),
        ("(B & 15) - 8", "i8", True),
        ("clamp(B + 1, -128, 127) // 2 + (B >> 2)", "i8", True),
        ("sign(B)", "i4", True),
    ],
)
def test_a_transform_rounds_to_8_bits_only_if_asked(evtc, transform, dtype, is_exact):
    options = ["--dtype", dtype, "--format", "ir"]
    done = evtc("emit", "-e", f"B = {transform}; D = accum", *options, status=0 if is_exact else 2)
    assert is_exact or f"'B: {dtype} = ...'" in done.err
    evtc("emit", "-e", f"B: {dtype} = {transform}; D = accum", *options)


@pytest.mark.parametrize(
    ("program", "is_right"),
    [
        ("s: f32[m]; D = accum * s", False),
        ("s: f32[m]; D = accum + C * exp(s)", False),
        ("s: f32[n, 1]; D = (accum + bias) * s", False),
        ("s: f32[k]; B = B * s; D = accum", False),
        ("D = accum - max(accum + bias, dim=-1)", False),
        ("s: f32[m]; D = accum * s[:, None] * s[None, :] * s[...]", True),
        ("D = transpose(accum) + accum + bias", True),
        ("X: f16[m, k]; D = accum + X", True),
        ("D = accum - max(accum, dim=0)", True),
    ],
)
def test_a_square_problem_does_not_hide_a_vector_on_the_wrong_axis(evtc, program, is_right):
    done = evtc("emit", "-e", program, "--gemm", "8x8x8", "--format", "ir", status=0 if is_right else 2)
    if is_right:
        evtc("emit", "-e", done.out, "--gemm", "8x8x8", "--format", "ir")
    else:
        assert "[:, None]" in done.err


def test_a_cancellation_does_not_magnify_a_coarse_function(on_device):
    x = np.linspace(-9, 9, 256, dtype="f4").reshape(16, 16)
    result = on_device.run("D: f16 = 1 - tanh(accum + X) ** 2", {**zero_operands(16, 16), "X": x}, "D")
    np.testing.assert_allclose(result, 1 - np.tanh(x.astype("f8")) ** 2, rtol=2**-10, atol=1e-6)
