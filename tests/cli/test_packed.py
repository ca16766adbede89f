"""Right operands that the mainloop decodes from codes of 4 or 8 bits."""

import itertools

import numpy as np
import pytest
from harness import assert_agrees, few_on_sim, only

pytestmark = only("sim", "cuda")

GROUPS = "(k + 127) // 128"
SCALED = "repeat(scale, 128, dim=0)[:K]"
AWQ = "permute(reshape(unpack({}, u4), (K, -1, 2, 4)), (0, 1, 3, 2))"

# The declarations, the weight before its cast, and how the mainloop is to compute it. T is the multiplied type.
FORMATS = {
    "int4": (f"B: i32[k // 8, n]; scale: T[{GROUPS}, n]", f"(unpack(B, u4, dim=0) - 8) * {SCALED}", "in pairs"),
    "signed": (
        "B: u8[n, k // 2]; scale: T[n, k // 32]",
        "transpose(unpack(B, i4) * repeat(scale, 32, dim=1))",
        "in pairs",
    ),
    "zeros": (
        f"B: i32[k // 8, n]; scale: T[{GROUPS}, n]; zeros: i32[{GROUPS}, n // 8]",
        f"(unpack(B, u4, dim=0) - repeat((unpack(zeros, u4) + 1) & 15, 128, dim=0)[:K]) * {SCALED}",
        "in pairs",
    ),
    "wide zeros": (
        "B: i32[k // 8, n]; scale: T[1, n]; zeros: u8[k // 16, n]",
        "(repeat(zeros, 16, dim=0) - unpack(B, u4, dim=0)) * scale",
        "in pairs",
    ),
    "reordered": (
        "B: i32[k, n // 8]; scale: T[k // 32, n]",
        f"(reshape({AWQ.format('B')}, (K, -1)) - 8) * scale[index(0, A[0]) // 32]",
        "in pairs",
    ),
    "i8": ("B: i8[k, n]; scale: T[n]", "B * scale", "in pairs"),
    "u8": (
        f"B: i32[k // 4, n]; scale: T[{GROUPS}, n]; zeros: u8[n]",
        f"(unpack(B, u8, dim=0) - zeros) * {SCALED}",
        "in pairs",
    ),
    "e4m3": (f"B: e4m3[k, n]; scale: T[{GROUPS}, n]", f"B * {SCALED}", "in pairs"),
    "e5m2": ("B: e5m2[k, n]", "B", "in pairs"),
    "nvfp4": (
        "B: u8[n, k // 2]; scale: e4m3[n, k // 16]",
        "transpose(unpack(B, e2m1) * repeat(scale, 16, dim=1))",
        "in pairs",
    ),
    "mxfp4": ("B: u8[n, k // 2]; scale: e8m0[n, k // 32]", "transpose(unpack(B, e2m1) * repeat(scale, 32, dim=1))", ""),
    "f32 scales": (
        f"B: i32[k // 8, n]; scale: f32[{GROUPS}, n]",
        f"(unpack(B, u4, dim=0) - 8) * {SCALED}",
        "one by one",
    ),
    "offset": (
        "B: i32[k // 8, n]; scale: T[k // 32, n]; least: T[k // 32, n]",
        "unpack(B, u4, dim=0) * repeat(scale, 32, dim=0) + repeat(least, 32, dim=0)",
        "one by one",
    ),
    "table": (
        f"B: i32[k // 8, n]; table: f32[16]; scale: f32[{GROUPS}, n]; overall: f32[1]",
        f"(table * overall)[unpack(B, u4, dim=0)] * {SCALED}",
        "one by one",
    ),
    "long table": ("B: u8[k, n]; table: T[256]", "table[B]", "one by one"),
    "powers": ("B: i32[k // 8, n]; q = unpack(B, u4, dim=0)", "where(q > 7, -1, 1) * exp2(-(q & 7))", "one by one"),
}


def program(name, dtype, epilogue="D = accum", product="A @ W"):
    declarations, weight, _ = FORMATS[name]
    declarations = declarations.replace(": T[", f": {dtype}[")
    return f"K = size(-1, A); {declarations}\nW = cast({weight}, {dtype})\naccum = {product}\n{epilogue}"


def checked(evtc, text, *options):
    """The explanation of a plan that has passed its check."""
    evtc("check", "-e", text, *options)
    return evtc("explain", "-e", text, *options).out


@pytest.mark.parametrize(
    ("name", "dtype"),
    few_on_sim(
        itertools.product(FORMATS, ["bf16", "f16"]),
        *((name, "bf16") for name in FORMATS),
        *((name, "f16") for name in ("signed", "i8", "u8", "nvfp4")),
    ),
)
def test_each_format_is_decoded_to_the_bit(on_device, name, dtype):
    """A is the identity, so each sum is one weight."""
    text = program(name, dtype, "D: f32 = accum", f"cast(index(0, A) == index(1, A), {dtype}) @ W")
    options = ("--gemm", "160x40x160", "--dtype", dtype, "--fill", "gaussian")
    on_device("check", "-e", text, *options, "--atol", "0", "--rtol", "0")
    assert FORMATS[name][2] in on_device("explain", "-e", text, *options[:4]).out.split("decodes the right operand")[1]


@pytest.mark.parametrize("large", [None, 128, 240, 255])
def test_small_powers_are_decoded_to_the_bit_until_a_large_one_comes(on_device, large):
    """Up to 2^0 they take a shorter way, which a warpgroup leaves for the rest of its tile."""
    n, k, dice = 40, 384, np.random.default_rng(0)
    codes, powers = dice.integers(16, size=(n, k)), dice.integers(128, size=(n, k // 32))
    powers[:, 0], powers[:, 1] = 127, 0
    if large:
        powers[17, 5] = large
    magnitudes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes % 8]
    weight = np.where(codes < 8, magnitudes, -magnitudes) * np.exp2(powers - 127.0).repeat(32, axis=1)
    weight[(powers == 255).any(axis=1)] = np.nan  # times the identity's zeros too
    inputs = {
        "A": 16 * np.eye(k, dtype=np.float32),
        "B": np.uint8(codes[:, ::2] | codes[:, 1::2] << 4),
        "bytes": np.uint8(powers),
    }
    text = (
        "A: bf16; W = unpack(B, e2m1) * repeat(unpack(bytes, e8m0), 32, dim=1); D: f32 = A @ cast(transpose(W), bf16)"
    )
    np.testing.assert_array_equal(on_device.run(text, inputs), 16 * weight.T)


@pytest.mark.parametrize("arch", ["sm_80", "sm_75"])
@pytest.mark.parametrize("name", few_on_sim(FORMATS, "zeros", "nvfp4"))
def test_older_gpus_decode_too(on_device, name, arch):
    dtype = "f16" if arch == "sm_75" else "bf16"
    assert "packed.sync" in checked(
        on_device, program(name, dtype), "--gemm", "19x200x416", "--dtype", dtype, "--arch", arch
    )


@pytest.mark.parametrize("options", few_on_sim(["", "--arch sm_80", "--arch sm_75"], ""))
@pytest.mark.parametrize(
    ("weight", "layout", "is_in_place"),
    [
        ("B: i32[2, k // 8, n]; W = unpack(B, u4, dim=1) - 8", "row", True),
        ("B: i32[k // 4, n]; W = unpack(B, i8, dim=0)", "row", True),
        ("B: u8[2, n + 1, k // 2]; W = transpose(unpack(B, e2m1)[:, 1:])", "row", True),
        ("B: i8[k, n]; W = B", "col", True),
        ("B: i8[k, n]; W = B", "row", False),
    ],
)
def test_codes_are_read_as_they_are_stored(on_device, weight, layout, is_in_place, options):
    text = f"{weight}; gate, up = chunk(A @ cast(W * scale, f16), 2); D = gate + 2 * up"
    options += f" --gemm 2x21x288x416 --layout-b {layout}"
    assert ("packs the right operand's codes" not in checked(on_device, text, *options.split())) == is_in_place


EPILOGUES = {
    "inputs": "D = relu(accum + bias) + C",
    "halves": "gate, up = chunk(accum, 2); D = silu(gate) * up",
    "alternate": "D = silu(accum[:, 0::2]) * accum[:, 1::2]",
    "reductions": "R = max(accum, dim=1); S = sum(accum, dim=0); return R, S",
    "norm": "D = rms_norm(accum + C)",
}
TILES = [
    ("16x128", 9, "inputs", "--split-k 3"),
    ("16x256", 16, "halves", "--split-k 2 --split-k-mode serial"),
    ("32x128", 17, "reductions", "--split-k 1"),
    ("32x256", 1, "alternate", "--split-k 2 --split-k-mode parallel"),
    ("64x128", 130, "norm", "--split-k 2"),
    ("64x256", 64, "inputs", "--split-k 1"),
    ("128x128", 140, "reductions", "--split-k 3 --split-k-mode serial"),
    ("128x256", 200, "halves", "--split-k 2"),
]
MAINLOOPS = ["packed", "packed.sync"]


def on_both_mainloops(rows):
    """The simulator takes each row on one of them."""
    every = [(mainloop, *row) for row in rows for mainloop in MAINLOOPS]
    return few_on_sim(every, *((MAINLOOPS[number % 3 == 1], *row) for number, row in enumerate(rows)))


@pytest.mark.parametrize(("mainloop", "tile", "m", "epilogue", "split"), on_both_mainloops(TILES))
def test_every_tile_takes_an_epilogue(on_device, mainloop, tile, m, epilogue, split):
    options = f"--gemm {m}x352x672 --dtype bf16 --mainloop {mainloop} --tile {tile}x128 {split} --prepare B,scale,zeros"
    explanation = checked(on_device, program("zeros", "bf16", EPILOGUES[epilogue]), *options.split())
    if epilogue in ("inputs", "halves") and "parallel" not in explanation:
        assert "evt_product: the product and its epilogue" in explanation


@pytest.mark.parametrize(
    ("mainloop", "tile", "rows"), on_both_mainloops([("16x256", "A[rows]"), ("64x256", "A[rows]"), ("32x256", "A")])
)
def test_experts_are_decoded(on_device, mainloop, tile, rows):
    text = f"""B: u8[5, n, k // 2]; scale: e8m0[5, n, k // 32]; ends: i32[5]; bias: bf16[5, n]; rows: i32[m]
        W = cast(unpack(B, e2m1) * repeat(scale, 32, dim=-1), bf16)
        accum = matmul({rows}, permute(W, (0, 2, 1)), offsets=ends)
        both = accum + bias[group_index()]
        D = silu(both[:, 0::2]) * both[:, 1::2]"""
    options = f"--gemm 150x272x160 --dtype bf16 --layout-b row --mainloop {mainloop} --tile {tile}x128"
    assert "2 kernels" in checked(on_device, "\n".join(map(str.strip, text.splitlines())), *options.split())


def test_batches_have_their_own_weights(on_device):
    text = "B: i8[3, k, n]; scale: f16[3, 1, n]; accum = A @ cast(B * scale, f16); D = accum"
    assert ", packed," in checked(on_device, text, "--gemm", "3x20x50x200", "--layout-a", "col")


@pytest.mark.parametrize("mainloop", MAINLOOPS)
def test_padding_does_not_turn_an_infinity_into_nan(on_device, mainloop):
    inputs = {
        "A": np.ones((2, 131), np.float16),
        "B": np.ones((131, 3), np.int8),
        "scale": np.float16([np.inf, 2, np.nan]),
    }
    result = on_device.run("accum = A @ cast(B * scale, f16); D = accum", inputs, "D", f"--mainloop {mainloop}")
    assert_agrees(result, [[np.inf, 262, np.nan]] * 2)


@pytest.mark.parametrize(
    ("weight", "reason"),
    [
        ("B * scale[groups]", "reads what changes within 16 of k"),
        ("take_along_axis(scale, B, dim=0)", "a table that is not the same for all columns"),
    ],
)
def test_what_is_widened_first_says_why(on_device, weight, reason):
    text = f"B: u8[k, n]; scale: f16[256, n]; groups: i32[k]; accum = A @ cast({weight}, f16); D = accum"
    assert reason in checked(on_device, text, "--gemm", "20x50x200")


@pytest.mark.parametrize(("tile", "schedule"), [("128x256", "cooperative"), ("64x128", "pingpong")])
@pytest.mark.parametrize("dtype", few_on_sim(["f16", "i8", "e4m3"], "f16"))
def test_dense_slices_are_added_in_a_cluster(on_device, tile, schedule, dtype):
    step = 64 if dtype == "f16" else 128
    tile = tile.replace("x256", "x128") if dtype == "e4m3" else tile
    options = f"--gemm 2x130x200x912 --dtype {dtype} --tile {tile}x{step} --schedule {schedule}"
    options += " --split-k 3 --split-k-mode cluster"
    assert "1 kernel" in checked(on_device, "D = accum + C", *options.split())
