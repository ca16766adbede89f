"""i64, and the integers that are known before a launch."""

import numpy as np
import pytest
from harness import assert_agrees, zero_operands

EDGES = np.array(
    [
        0,
        1,
        -1,
        7,
        -7,
        63,
        64,
        2**24 + 1,
        2**31,
        -(2**31) - 1,
        2**32 + 1,
        2**53 + 1,
        -(2**62) - 3,
        2**63 - 1,
        -(2**63),
        5,
    ]
)
X, Y = np.broadcast_arrays(EDGES[:, None], EDGES)
WITH_NUMPY = {
    "x + y": X + Y,
    "x - y * 3": X - Y * 3,
    "-abs(x) ^ ~y | x & y": -abs(X) ^ ~Y | X & Y,
    "maximum(x, y) - minimum(x, y)": np.maximum(X, Y) - np.minimum(X, Y),
    "where(x < y, x, y + 1)": np.where(X < Y, X, Y + 1),
    "x << (y & 63)": X << (Y & 63),
    "x >> y": X >> np.clip(Y, 0, 63),
    "x % 2**32 + (x == 2**53 + 1)": X % 2**32 + (X == 2**53 + 1),
}


@pytest.mark.parametrize("shapes", ["matrices", "vectors"])
def test_arithmetic_on_i64_is_numpys(on_device, shapes):
    with np.errstate(all="ignore"):
        cases = WITH_NUMPY | {"x // y": X // Y, "x % y": X % Y}
    inputs = {"p": X.copy(), "q": Y.copy()} if shapes == "matrices" else {"p": EDGES[:, None], "q": EDGES}
    for texts in (list(cases)[:5], list(cases)[5:]):
        lines = ["x = p + cast(accum, i32); y = q", *(f"R{place} = {text}" for place, text in enumerate(texts))]
        names = " ".join(f"R{place}" for place in range(len(texts)))
        for text, result in zip(
            texts, on_device.run("\n".join(lines), {**zero_operands(16, 16), **inputs}, names), strict=True
        ):
            np.testing.assert_array_equal(result, cases[text], text, strict=True)


@pytest.mark.parametrize("fuse", ["all", "none"])
def test_reductions_of_i64(on_device, fuse):
    x = np.random.default_rng(0).integers(0, 50, (150, 72)) + 2**60
    reductions = [(name, dim) for name in ("sum", "max", "argmin") for dim in (0, 1)]
    lines = ["x = X + cast(accum, i32)", *(f"{name}{dim} = {name}(x, dim={dim})" for name, dim in reductions)]
    names = " ".join(f"{name}{dim}" for name, dim in reductions)
    results = on_device.run("\n".join(lines), {**zero_operands(*x.shape), "X": x}, names, f"--fuse {fuse}")
    for (name, dim), result in zip(reductions, results, strict=True):
        np.testing.assert_array_equal(result, getattr(x, name)(dim))


def test_i64_is_converted_whole_and_rounded_once(on_device):
    t = np.array([2**31, 2**32 + 1, 2**60 + 2**52 + 1, -(2**63), 1, 2**63 - 1, 3, 0])
    program = """F: f32 = accum + t; one = t + cast(accum, i32) == 1; H: bf16 = t; N: i32 = t; hit = index(-1) == t - 1
W: i64 = accum + f; return F, one, H, N, hit, W"""
    f = np.float32([2.5, -3.5, 2**40, 1e30, -1e30, np.nan, np.inf, 2**63])
    real, one, half, narrow, hit, wide = on_device.run(
        program, {**zero_operands(1, 8), "t": t, "f": f}, "F one H N hit W"
    )
    assert_agrees(real[0], t.astype("f4"))
    assert one[0].tolist() == (t == 1).tolist() and not hit.any() and half[2] == 2.0**60 + 2.0**53
    assert narrow.tolist() == np.clip(t, -(2**31), 2**31 - 1).tolist()
    assert wide[0].tolist() == [2, -4, 2**40, 2**63 - 1, -(2**63), 0, 2**63 - 1, 2**63 - 1]


def test_numbers_and_seeds_have_64_bits(on_device):
    program, seeds = "R: f32 = accum + random(seed); N = cast(accum, i32) + n", (2**32, 2**33)
    runs = [on_device.run(program, {**zero_operands(4, 8), "seed": seed, "n": 2**53 + 1}, "R N") for seed in seeds]
    assert (runs[0][0] != runs[1][0]).all() and (runs[0][1] == 2**53 + 1).all()


def test_a_check_sees_the_last_bit_of_an_i64(evtc):
    t = np.arange(16).reshape(2, 8) + 2**62
    words = [
        "check",
        "-e",
        "D = t + cast(accum, i32)",
        *evtc.bind({**zero_operands(2, 8), "t": t * np.int64([[1], [-1]])}),
    ]
    evtc(*words, *evtc.bind({"D": t * np.int64([[1], [-1]])}, "--against"))
    assert (
        f"result    {2**62 + 1}"
        in evtc(*words, *evtc.bind({"D": t * np.int64([[1], [-1]]) + 1}, "--against"), status=1).out
    )


@pytest.mark.parametrize(
    "text",
    ["1 / (1 << 31)", "size(0) * size(1) * 2**29", "-(size(1) << 40) // 3", "65536 * 65536", "1 - 0.999", "10**20 / 3"],
)
def test_constants_have_pythons_values(evtc, text):
    result = evtc.run(f"D: f32 = accum + ({text})", zero_operands(2, 8), "D")
    assert_agrees(result, np.full((2, 8), eval(text, {"size": [2, 8].__getitem__}), "f4"))


def test_a_product_of_sizes_does_not_wrap(evtc):
    words = ["emit", "-e", "D = accum / (size(0) * size(1))", "--format", "ir", "--gemm"]
    assert "i64" in evtc(*words, "16384x131072x8").out and "i64" not in evtc(*words, "16384x1024x8").out
