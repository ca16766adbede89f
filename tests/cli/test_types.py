"""Every type, as an operand, an input and an output; the rules that settle types; and transformed operands."""

import numpy as np
import pytest
from harness import assert_agrees, few_on_sim, integers, normal, only, operands, product, zero_operands
from reference import FILE_TYPES, INTEGER_RANGES, cast

TYPES = list(FILE_TYPES)
OPERAND_PAIRS = [
    (name, name) for name in ("f16", "bf16", "tf32", "f32", "e4m3", "e5m2", "i8", "u8", "i4", "u4", "e2m1")
]
OPERAND_PAIRS += [("e4m3", "e5m2"), ("e5m2", "e4m3"), ("i8", "u8"), ("u8", "i8"), ("bf16", "e2m1"), ("e2m1", "e4m3")]


def awkward_values():
    """Ties and their neighbours for every width of significand, the ends of every range, and specials."""
    ties = [(1 + odd * 2.0**-bits) * nudge for bits in (3, 4, 8, 11) for odd in (1, 3) for nudge in (1, 1 + 2**-23)]
    ends = [
        0,
        0.5,
        1.5,
        2.5,
        7.5,
        8.5,
        15.5,
        127.5,
        128.5,
        255.5,
        448,
        464,
        465,
        57344,
        61440,
        65519,
        65520,
        2**31,
        3.4e38,
    ]
    denormals = [factor * 2.0**power for power in (-10, -17, -25, -134) for factor in (1, 1.5, 3)]
    coarse = [0.25, 0.26, 0.75, 1.25, 1.75, 1.99, 2, 3.5, 4, 5, 5.01, 2**-127, 1.5 * 2**-127, 2**-126, 2**127]
    magnitudes = np.array([*ties, *coarse, *ends, *denormals, np.inf, np.nan], np.float32)
    return np.stack([magnitudes, -magnitudes, 50 * normal(magnitudes.shape)])


def test_stores_and_casts_round_to_every_type(on_device):
    x = awkward_values()
    program = "\n".join(f"S_{name}: {name} = C - accum; W_{name}: f32 = cast(C - accum, {name})" for name in TYPES)
    names = " ".join(f"S_{name} W_{name}" for name in TYPES)
    results = iter(on_device.run(program, {**zero_operands(*x.shape), "C": x}, names))
    for name, stored, widened in zip(TYPES, results, results, strict=True):
        assert stored.dtype == FILE_TYPES[name], name
        assert_agrees(stored, cast(x, name))
        assert_agrees(widened, np.float32(cast(x, name)))


@pytest.mark.parametrize("way", few_on_sim(["declared", "--type"], "declared"))
def test_files_are_converted_to_inputs_of_every_type(on_device, way):
    x = awkward_values()
    lines = [f"X_{name}: {name}" for name in TYPES if way == "declared"]
    lines += [f"Y_{name}: f32 = X_{name} - accum" for name in TYPES]
    options = " ".join(f"--type X_{name}={name}" for name in TYPES if way == "--type")
    given = {name: np.float32(cast(x, name)) if name != "i32" else cast(x, name) for name in TYPES}
    given |= {name: np.clip(x, -400, 400) for name in ("tf32", "f16", "bf16", "e4m3", "e5m2")} | {"bool": x}
    inputs = {**zero_operands(*x.shape), **{f"X_{name}": given[name] for name in TYPES}}
    results = on_device.run("\n".join(lines), inputs, " ".join(f"Y_{name}" for name in TYPES), options)
    for name, result in zip(TYPES, results, strict=True):
        assert_agrees(result, np.float32(cast(given[name], name)))


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (300, "i8"),
        (300.0, "i8"),
        (2.5, "i8"),
        (-1, "u8"),
        (8, "i4"),
        (16, "u4"),
        (7.0, "e2m1"),
        (np.nan, "e2m1"),
        (-1.0, "e8m0"),
        (2**31, "i32"),
        (np.nan, "i32"),
        (1e3, "e4m3"),
        (7e4, "f16"),
    ],
)
def test_a_file_is_never_clipped(evtc, value, name):
    words = ["run", "-e", "D = accum + C", "--type", f"C={name}", "--out", "D=d.npy", *evtc.bind(zero_operands(1, 1))]
    for given, cause in [(np.full((1, 1), value), f"does not fit {name}"), (value, f"'C' is {name}")]:
        evtc.refuses(*words, *evtc.bind({"C": given}), saying=cause)


def test_numbers_take_their_declared_types(on_device):
    program = "count: i32; flag: bool; small: f16; I = cast(accum, i32) + count + flag; F: f32 = accum + small + plain"
    inputs = {**zero_operands(1, 8), "count": 2**24 + 1, "flag": 1, "small": 2049, "plain": "0x1p-2"}
    whole, real = on_device.run(program, inputs, "I F")
    assert_agrees(whole, np.full((1, 8), 2**24 + 2))
    assert_agrees(real, np.full((1, 8), 2048.25))


def exact_operand(shape, name, seed):
    if name in INTEGER_RANGES:
        return np.random.default_rng(seed).integers(*INTEGER_RANGES[name], shape, endpoint=True).astype(np.int16)
    return integers(shape, np.float32, limit=4, seed=seed)


@pytest.mark.parametrize("arch", few_on_sim(["sm_90a", "sm_80", "sm_75", "sm_89"], "sm_90a"))
@pytest.mark.parametrize(
    ("a", "b"),
    few_on_sim(OPERAND_PAIRS, *OPERAND_PAIRS[1:5], ("i4", "i4"), ("u8", "i8"), ("u4", "u4"), ("e2m1", "e2m1")),
)
@pytest.mark.parametrize(("k", "order"), few_on_sim([(160, "F"), (77, "C")], (160, "F")))
def test_products_of_every_operand_type(on_device, a, b, arch, k, order):
    inputs = {"A": exact_operand((70, k), a, 1), "B": np.asarray(exact_operand((k, 48), b, 2), order=order)}
    stored = "i32" if a in INTEGER_RANGES else "f32"
    result = on_device.run(f"D: {stored} = accum", inputs, options=f"--type A={a} --type B={b} --arch {arch}")
    assert_agrees(result, product(inputs))


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
def test_a_product_of_bools_counts(on_device, arch):
    inputs = {"A": integers((70, 160), seed=1) > 0, "B": np.asfortranarray(integers((160, 48), seed=2) > 0)}
    result = on_device.run("D: i32 = accum", inputs, options=f"--arch {arch}")
    assert_agrees(result, np.int32(inputs["A"]) @ np.int32(inputs["B"]))


@pytest.mark.parametrize(
    ("program", "options", "operand"),
    [
        ("D = accum", "--dtype i32", "A"),
        ("B: i32 = B; D = accum", "--dtype i8", "B"),
        ("D = accum", "--dtype i32 --conv fprop --input 1x8x8x8 --filter 8x3x3x8", "A"),
    ],
)
def test_i32_operands_are_refused(evtc, program, options, operand):
    evtc.refuses("emit", "-e", program, *options.split(), saying=f"{operand} is i32")


def test_i32_operands_can_be_converted(on_device):
    x = np.int32([[1, 2], [3, 300]])
    assert_agrees(on_device.run("A: f32 = A; B: f32 = B; D = accum", {"A": x, "B": x}), np.float32(x @ x))


@pytest.mark.parametrize(
    ("name", "error"),
    [("f16", 2**-19), ("bf16", 2**-19), ("tf32", 2**-19), ("f32", 2**-18), ("e4m3", 2**-10), ("e5m2", 2**-10)],
)
def test_products_of_real_numbers_round_the_operands_and_little_else(on_device, name, error):
    inputs = {"A": normal((70, 160), seed=1), "B": np.asfortranarray(normal((160, 48), seed=2))}
    a, b = (np.float64(cast(inputs[operand], name)) for operand in "AB")
    result = on_device.run("D: f32 = accum", inputs, options=f"--type A={name} --type B={name} --arch sm_90a")
    assert (abs(result - a @ b) <= error * (abs(a) @ abs(b))).all()


def test_infinities_in_f32_operands_behave_as_in_f32(on_device):
    inputs = {"A": np.array([[np.inf], [-np.inf], [3e38], [np.nan]], np.float32), "B": np.float32([[1, -0.3, 0, 2]])}
    with np.errstate(all="ignore"):
        assert_agrees(on_device.run("D = accum", inputs), inputs["A"] * inputs["B"], rtol=2**-20)


def test_an_f16_accumulator(on_device):
    inputs = operands(70, 48, 160)
    assert_agrees(on_device.run("D = accum + 1", inputs, options="--type accum=f16"), product(inputs) + 1)


@pytest.mark.parametrize(
    ("program", "options", "types"),
    [
        ("D = accum + C + bias + alpha", "", {"A": "f16", "C": "f16", "bias": "f16", "alpha": "f32", "D": "f16"}),
        ("D = accum + C", "--dtype BFloat16", {"A": "bf16", "B": "bf16", "C": "bf16", "D": "bf16"}),
        ("D = accum + C", "--dtype float8_e4m3fn", {"A": "e4m3", "C": "bf16", "D": "bf16"}),
        ("D = accum + C", "--dtype tf32", {"C": "f32", "D": "f32"}),
        ("D = accum; E = accum * 0.5", "--dtype int8", {"A": "i8", "D": "i32", "E": "f32"}),
        ("D = accum + C", "--type C=f32", {"A": "f16", "D": "f32"}),
        ("D = accum + C", "--type C=f32 --dtype half", {"C": "f32", "D": "f16"}),
        ("C: i8; D: u8 = accum + C", "--type C=f32 --type D=f32", {"C": "i8", "D": "u8"}),
        ("D = cast(accum, e5m2); E = accum", "--type E=i4", {"D": "e5m2", "E": "i4"}),
        ("S = sum(accum); P = accum > 0; I = argmax(accum)", "", {"S": "f32", "P": "bool", "I": "i32"}),
        ("D = accum * random(seed)", "", {"seed": "i32"}),
    ],
)
def test_the_types_that_are_settled_on(evtc, program, options, types):
    signature = evtc.json("emit", "-e", program, "--format", "ir", *options.split())["signature"]
    assert {tensor["name"]: tensor["type"] for tensor in signature if tensor["name"] in types} == types


@only("cpu")
def test_only_a_type_that_the_program_writes_rounds_what_later_statements_read(on_device):
    inputs = {"A": np.float16([[2048, 1]]), "B": np.ones((2, 1), np.float16)}
    program = "P: f16 = accum; Q = accum; R: f32 = P; S: f32 = Q; return P, Q, R, S"
    results = on_device.run(program, inputs, "P Q R S", "--type Q=f16")
    assert [result.item() for result in results] == [2048, 2048, 2048, 2049]


TRANSFORMS = {
    "A = relu(A)": lambda a, b, scale: np.maximum(a, 0) @ b,
    "A = A + 1; B = B * B + 1": lambda a, b, scale: (a + 1) @ (b * b + 1),
    "B = B * scale": lambda a, b, scale: a @ (b * scale),
    "A: bf16 = A * 257; B: bf16 = B": lambda a, b, scale: (a * 256) @ b,
    "A: i8 = A * 100; B: i8 = B * scale": lambda a, b, scale: np.clip(a * 100, -128, 127) @ (b * scale),
}


@pytest.mark.parametrize("transform", few_on_sim(TRANSFORMS, "A = A + 1; B = B * B + 1"))
def test_operands_are_transformed_before_the_product(on_device, transform):
    inputs = operands(37, 40, 45)
    scale = integers((40,), np.float32, limit=3)
    result = on_device.run(f"{transform}; D: f32 = accum", inputs | ({"scale": scale} if "scale" in transform else {}))
    assert_agrees(result, TRANSFORMS[transform](np.float64(inputs["A"]), np.float64(inputs["B"]), scale))


def test_quantised_weights_are_widened_to_the_activations_type(on_device):
    inputs = {"A": integers((37, 64)), "B": integers((64, 40), np.int8, limit=7), "scale": 0.5}
    result = on_device.run("B: f16 = B * scale; D = accum", inputs, options="--type B=i4")
    assert_agrees(result, product(inputs) / 2)
