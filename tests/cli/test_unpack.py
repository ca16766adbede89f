"""`unpack`, against NumPy's views of the same bytes."""

import numpy as np
import pytest
from harness import assert_agrees, few_on_sim, integers, only, operands, product, zero_operands
from reference import unpack

WIDTHS = {"f32": 32, "i32": 32, "f16": 16, "bf16": 16, "e4m3": 8, "e5m2": 8, "e8m0": 8, "i8": 8, "u8": 8}
WIDTHS |= {"e2m1": 4, "i4": 4, "u4": 4}


def words(shape, dtype, seed=0):
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.random.default_rng(seed).permutation(np.arange(count).astype(np.uint8)).view(dtype).reshape(shape)


@pytest.mark.parametrize("dim", few_on_sim([0, 1, -1], 1))
@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.int8, np.uint8])
def test_words_are_read_as_every_type_that_fits(on_device, dtype, dim):
    x = words((3, 11, 8), dtype)
    names = [name for name, width in WIDTHS.items() if width <= 8 * x.itemsize]
    lines = [f"as_{name}: {name} = unpack(x, {name}, dim={dim})" for name in names if name != "e5m2"]
    lines += [f"as_e5m2: f32 = unpack(x, e5m2, dim={dim})", "D = accum"]  # a store would saturate its infinities
    results = on_device.run(
        "\n".join(lines), {**zero_operands(1, 8), "x": x}, " ".join(f"as_{n}" for n in names) + " D"
    )
    for name, result in zip(names, results[:-1], strict=True):
        with np.errstate(invalid="ignore"):
            assert_agrees(result, unpack(x, name, dim))


def test_nibbles_are_read_as_each_other(on_device):
    x = np.arange(16, dtype=np.uint8)
    program = "x: u4[16]; S = unpack(x, i4); F: f32 = unpack(S, e2m1); U = unpack(S, u4); D = accum; return S, F, U, D"
    signed, real, again, _ = on_device.run(program, {**zero_operands(1, 8), "x": x}, "S F U D")
    assert_agrees(signed, (np.int8(x) ^ 8) - 8)
    assert_agrees(real, unpack(x, "e2m1")[::2])
    assert_agrees(again, x)


def test_the_product_and_a_number_are_unpacked(on_device):
    inputs = operands(9, 24, 40) | {"word": 0x76543210}
    program = "word: i32; D = unpack(cast(accum, i32), u8); E = unpack(word, u4)\n"
    program += "F: f32 = unpack(cast(accum, i8), e4m3)"
    results = on_device.run(program, inputs, "D E F")
    assert_agrees(results[0], unpack(np.int32(product(inputs)), "u8"))
    assert_agrees(results[1], np.arange(8))
    assert_agrees(results[2], unpack(np.int8(product(inputs)), "e4m3"))


def test_a_widened_word_has_more_fields(on_device):
    inputs = zero_operands(1, 8) | {"x": np.int8([-2, 5])}
    assert_agrees(
        on_device.run("E = unpack(cast(x, i32), u8); D = accum", inputs, "E D")[0], [254, 255, 255, 255, 5, 0, 0, 0]
    )


def test_bytes_are_read_as_fp8_by_a_transform(on_device):
    inputs = {"A": integers((9, 32)), "B": words((32, 8), np.uint8) & 0xB7}
    result = on_device.run("B: f16 = unpack(B, e4m3); D: f32 = accum", inputs)
    assert_agrees(result, np.float64(inputs["A"]) @ unpack(inputs["B"], "e4m3"))


TABLE = np.float16(np.random.default_rng(0).permutation(16) - 5)
AWQ_ORDER = [0, 4, 1, 5, 2, 6, 3, 7]
FORMATS = {
    "cast((unpack(B, u4, dim=0) - 8) * repeat(scale, 32, dim=0), f16)": (
        (12, 40),
        np.int32,
        lambda b, scale: (unpack(b, "u4", 0) - 8.0) * scale,
    ),
    "cast(reshape(transpose(reshape(unpack(B, u4), (96, 5, 2, 4))), (96, 40)) * repeat(scale, 32, dim=0), f16)": (
        (96, 5),
        np.int32,
        lambda b, scale: unpack(b, "u4").reshape(96, 5, 8)[..., AWQ_ORDER].reshape(96, 40) * scale,
    ),
    "transpose(unpack(B, e2m1))": ((40, 48), np.uint8, lambda b, scale: unpack(b, "e2m1").T),
    "table[unpack(B, u4, dim=0)]": ((48, 40), np.uint8, lambda b, scale: TABLE[unpack(b, "u4", 0)]),
}


@pytest.mark.parametrize("arch", few_on_sim(["sm_90a", "sm_80"], "sm_90a"))
@pytest.mark.parametrize("weights", FORMATS)
def test_packed_weights_are_multiplied(on_device, weights, arch):
    shape, dtype, decode = FORMATS[weights]
    inputs = {"A": integers((9, 96)), "B": words(shape, dtype)}
    scale = integers((3, 40), limit=3)
    inputs |= {name: value for name, value in {"scale": scale, "table": TABLE}.items() if name in weights}
    result = on_device.run(f"D: f32 = A @ {weights}", inputs, options=f"--arch {arch}")
    assert_agrees(result, np.float64(inputs["A"]) @ decode(inputs["B"], np.repeat(scale, 32, axis=0)))


@only("cpu")
@pytest.mark.parametrize("value", ["unpack(x, u4, dim=1)", "unpack(x, f32)", "unpack(x[:, :1], e4m3, dim=1)"])
def test_a_printed_program_means_the_same(on_device, evtc, value):
    inputs = zero_operands(1, 8) | {"x": words((3, 5, 2), np.int32) & 0x77777777}
    program = f"E: f32 = {value}; D = accum"
    printed = evtc("emit", "-e", program, *evtc.bind(inputs), "--format", "ir").out
    assert "index" not in printed
    assert_agrees(on_device.run(printed, inputs, "E D")[0], on_device.run(program, inputs, "E D")[0])


INT4 = "B: i32[k // 8, n]; scale: f16[k // 128, n]\nD = A @ cast(unpack(B, u4, 0) * repeat(scale, 128, 0), f16)"


@only("sim", "cuda")
def test_a_check_needs_no_sizes_and_is_conclusive(on_device):
    assert "131x256x512" in on_device("check", "-e", INT4, "--fill", "integer").err


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("D = A @ unpack(B, u4, dim=0)", "reads the bits of integers, but 'B' is f16"),
        ("x: u8[n]; D = accum + unpack(x, f16)", "no wider than that of 'x', which is u8; not f16"),
        ("x: u8[n]; D = accum + unpack(x, bool)", "cannot give bools"),
        ("x: u8[n]; D = accum + unpack(x, u4, dim=1)", "dimension 1 is out of range"),
        ("x: u8[n]; D = accum + unpack(x, u3)", "unknown type 'u3'"),
        ("B: u8; B: f16 = unpack(B, u4); D = accum", "B can be transformed only element by element"),
        ("B: i32[k // 4, n]; D = A @ cast(unpack(B, u4, dim=0), f16)", ["'B'", "(16, 8)", "(8, 8)"]),
        (INT4, ["(64, 8) and (0, 8) do not", "'B' of shape (8, 8) and 'scale' of shape (0, 8)"]),
    ],
)
def test_refusals(evtc, program, cause):
    evtc.refuses("emit", "-e", program, "--gemm", "8x8x64", saying=cause)


def test_a_file_of_exponents_is_not_taken_for_their_values(evtc):
    words = evtc.bind(zero_operands(1, 1) | {"s": np.uint8([127])})
    evtc.refuses("run", "-e", "s: e8m0; D = accum * s", *words, "--out", "D=d.npy", saying="unpack(x, e8m0)")
