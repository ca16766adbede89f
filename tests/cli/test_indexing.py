"""Reading, adding and ranking by places, against NumPy."""

import numpy as np
import pytest
import reference
from harness import Case, few_on_sim, integers, operands, product, zero_operands

OUTSIDE = [-1, -5, 2**31 - 1, -(2**31), 2**32, 2**32 + 3, -(2**32) + 2, 2**63 - 1, -(2**63)]


def places(shape, extent, dtype=np.int32, seed=0):
    return np.random.default_rng([seed, extent, *shape]).integers(0, extent, shape).astype(dtype)


def compare(on_device, cases, inputs, options=""):
    """`x` is the product. Indices stay as they are, and floats are widened."""
    values = {name: value for name, value in inputs.items() if name not in "AB"}
    declared = "".join(f"_ = {name}\n" for name in values)
    outputs = " ".join(f"--type out{number}=f32" for number in range(len(cases)))
    on_device.compare(f"{declared}x = accum", cases, inputs, values | {"x": product(inputs)}, f"{outputs} {options}")


SUBSCRIPTS = {
    "one axis": ["x[ids]", "x[:, ids]", "x[:, :, grid]", "x[..., ids, :]", "x[one]", "T[grid]", "T[none] + x[0, 0]"],
    "beside slices": ["x[ids, 1:]", "x[None, ::-1, grid, None]", "x[1:, ids, ::2]", "(x + T)[ids][:, grid]"],
    # NumPy counts an integer as an index array, and puts their axes first if anything parts the two.
    "beside integers": ["x[1, ids]", "x[:, 2, grid]", "x[1, :, ids]", "x[grid, :, -1]", "x[1, ..., grid]"],
    "parted by nothing": ["x[:, 1, None, ids]", "x[:, 1, ..., ids]", "x[one, :, 2]", "x[None, 1, :, grid]"],
    "computed": ["x[ids // 2 + 1]", "T[0, 0][argmax(x, dim=-1)]", "x[:, :, argmin(x[0], dim=-1)]", "x[ids[ids]]"],
}


@pytest.mark.parametrize("kind", few_on_sim(SUBSCRIPTS, "one axis", "beside integers"))
def test_subscripts_are_numpys(on_device, kind):
    indices = {"ids": places((7,), 5), "grid": places((2, 3), 5, np.int64), "one": np.array(3, np.uint8)}
    tensors = {"T": integers((5, 9, 24), np.float32, 50), "none": places((0,), 5)}
    compare(on_device, SUBSCRIPTS[kind], operands(9, 24, 16, (5,)) | indices | tensors)


@pytest.mark.parametrize(("dtype", "fuse"), few_on_sim([("i8", "all"), ("i8", "none"), ("i4", "all")], ("i8", "all")))
def test_an_index_outside_the_extent_reads_nothing(on_device, dtype, fuse):
    wanted = np.array([0, 19, 20, 7, 7, 39, 40, 8, 9, 10, 11, *OUTSIDE])
    ids = np.clip(wanted, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    tables = {"T": integers((12, 40), np.float32, 50), "V": integers((30,), np.float32, 50)}
    cases = [
        Case("x + T[ids]", python="x + take(T, ids)"),
        Case("x[ids]", python="take(x, ids)"),
        Case("x[:, ids]", python="take(x, ids, 1)"),
        Case("x * V[ids][:, None]", python="x * take(V, ids)[:, None]"),
        Case("x + T[:0][ids]", python="x + np.nan"),
        "take_along_axis(x, ids[:, None], -1)",
        "add_along_axis(x, ids[:, None], 12, dim=0)",
        Case("cast(x, i32)[ids] + 0.5", python="take(np.int32(x), ids) + 0.5"),
        Case("(x > -99)[ids] * 0.5", python="take(x > -99, ids) * 0.5"),
    ]
    compare(on_device, cases, operands(20, 40, 16) | tables | {"ids": ids}, f"--fuse {fuse}")


def test_a_lookup_keeps_its_type_and_every_bit_of_an_i64(on_device):
    table, ids = 2**62 + np.arange(9) * 3, places((6,), 9, np.int8)
    program = "W = T[ids]; H = (cast(accum, i32) + T[ids])[ids % 4]"
    wide, computed = on_device.run(program, {**zero_operands(4, 6), "T": table, "ids": ids}, "W H")
    np.testing.assert_array_equal(wide, table[ids], strict=True)
    np.testing.assert_array_equal(computed, np.tile(table[ids], (6, 1)), strict=True)


ALONG = {
    "take": [
        "take_along_axis(x, ids, -1)",
        "take_along_axis(x, ids[:, :1], 1)",
        "take_along_axis(x, all % 33, 0)",
        "take_along_axis(x, ids[:1], dim=1)",
        "take_along_axis(x[:1], ids, -1)",
    ],
    "add": [
        "add_along_axis(x[:, :3], ids, 300)",
        "add_along_axis(x, all, 290)",
        "add_along_axis(x, ids[:, :1] % 5, 4, dim=0)",
        "add_along_axis(x[:1], all % 7, 7)",
        "add_along_axis(x, all, 0)",
        "add_along_axis(x[:, :0], all[:, :0], 3)",
    ],
    "repeat": ["repeat(x, 3, dim=0)", "x * repeat(x[:, :75], 4, dim=-1)", "repeat(x[:2], 2)", "repeat(x, 0, 1)"],
}


@pytest.mark.parametrize("kind", few_on_sim(ALONG, "take", "add"))
def test_functions_along_an_axis(on_device, kind):
    indices = {"ids": places((33, 3), 300), "all": places((33, 300), 300, np.int64)}
    compare(on_device, ALONG[kind], operands(33, 300, 16) | indices)


def test_terms_that_share_a_place_add_to_the_same_bits_each_time(on_device):
    x = np.random.default_rng(0).standard_normal((500, 8), np.float32)
    inputs = {**zero_operands(500, 8), "X": x, "ids": places((500, 1), 3)}
    first, second = (on_device.run("D = add_along_axis(X - accum, ids, 3, dim=0)", inputs) for _ in range(2))
    np.testing.assert_allclose(first, reference.add_along_axis(np.float64(x), inputs["ids"], 3, 0), atol=1e-4)
    assert first.tobytes() == second.tobytes()


def awkward_rows(rows, columns):
    """Many ties, zeros of both signs, and some rows that are mostly NaN or infinite."""
    x = integers((rows, columns), np.float32, 3) * np.float32(-1)
    rng = np.random.default_rng(columns)
    x[rng.random(x.shape) < 0.2] = 0.0
    for row, value in enumerate([np.nan, np.inf, -np.inf, -0.0]):
        x[row, rng.random(columns) < 0.9] = value
        x[row + 4, rng.integers(columns)] = value
    x[8] = -np.inf
    x[9] = np.minimum(x[9], 0)
    return x


RANKINGS = [
    (64, 1, -1),
    (256, 8, -1),
    (200, 16, -1),
    (1100, 5, -1),
    (300, 17, -1),
    (70, 70, -1),
    (40, 3, 0),
    (9, 19, 0),
]


@pytest.mark.parametrize(("columns", "count", "dim"), few_on_sim(RANKINGS, (256, 8, -1), (300, 17, -1), (40, 3, 0)))
def test_topk_puts_nan_first_and_the_first_of_equals_first(on_device, columns, count, dim):
    x = awkward_rows(21, columns)
    program = f"V, P = topk(X - accum, {count}, dim={dim})"
    values, found = on_device.run(program, {**zero_operands(*x.shape), "X": x}, "V P", "--type V=f32")
    expected, expected_places = reference.topk(x, count, dim)
    np.testing.assert_array_equal(found, expected_places, strict=True)
    np.testing.assert_array_equal(values, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(values[values == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("count", few_on_sim([4, 20], 4))
def test_topk_of_integers_and_bools(on_device, count):
    small = integers((5, 40), np.int64, 3)
    wide = np.where(small == 3, 2**63 - 1, np.where(small == -3, -(2**63), small + 2**60))
    lowest = np.where(small < 3, -(2**31), 0).astype(np.int32)
    program = f"""
        zero = cast(accum, i32)
        V, P = topk(Wide + zero, {count}); W, Q = topk(Lowest + zero, {count}); X, R = topk(Wide + zero < 0, {count})"""
    results = on_device.run(program, {**zero_operands(5, 40), "Wide": wide, "Lowest": lowest}, "V P W Q X R")
    expected = [part for x in (wide, lowest, wide < 0) for part in reference.topk(x, count)]
    for result, part in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, part, strict=True)


@pytest.mark.parametrize(("m", "n", "count"), [(0, 8, 3), (0, 40, 20), (4, 8, 0), (4, 0, 0)])
def test_topk_of_nothing(on_device, m, n, count):
    values, found = on_device.run(f"V, P = topk(accum, {count})", zero_operands(m, n), "V P")
    assert (values.shape, found.shape, found.dtype) == ((m, count), (m, count), np.int32)


def test_a_router_is_pytorchs(on_device):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    logits = np.random.default_rng(0).permuted(np.tile(np.linspace(-4, 4, 256, dtype="f4"), (70, 1)), axis=1)
    program = "w, E = topk(softmax(L - accum), 8); W = w / sum(w, dim=-1, keepdim=True)"
    experts, weights = on_device.run(program, {**zero_operands(70, 256), "L": logits}, "E W")
    top = torch.tensor(logits, dtype=torch.float64).softmax(-1).topk(8)
    np.testing.assert_array_equal(experts, top.indices)
    np.testing.assert_allclose(weights, top.values / top.values.sum(-1, keepdim=True), rtol=2e-6)
