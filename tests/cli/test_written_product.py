"""`accum = x @ y`, against the same expression in NumPy."""

import numpy as np
import pytest
import reference
from harness import assert_agrees, few_on_sim, integers, only

ROWS = np.random.default_rng(0).integers(0, 50, 70)
PRODUCTS = {
    "A @ B": {"A": (9, 16), "B": (16, 8)},
    "A[rows] @ B": {"A": (50, 64), "B": (64, 72)},
    "A @ B[:, rows]": {"A": (9, 64), "B": (64, 50)},
    "A[:, rows] @ B[rows]": {"A": (9, 50), "B": (50, 24)},
    "A[reshape(rows, (7, 10))] @ B": {"A": (50, 16), "B": (7, 16, 8)},
    "A @ B[rows[:3]]": {"A": (5, 16), "B": (50, 16, 8)},
    "A @ concat((B, Up), dim=-1)": {"A": (9, 32), "B": (32, 64), "Up": (32, 64)},
    "A @ concat((B, Up, B), dim=1)": {"A": (9, 32), "B": (32, 5), "Up": (32, 70)},
    "concat((A, U), dim=-1) @ concat((B, V), dim=0)": {"A": (70, 64), "U": (70, 8), "B": (64, 40), "V": (8, 40)},
    "concat((A[rows], U)) @ B": {"A": (50, 16), "U": (3, 16), "B": (16, 8)},
    "transpose(B) @ transpose(A)": {"A": (9, 16), "B": (16, 24)},
    "A @ transpose(A) + B": {"A": (9, 16), "B": (9,)},
    "reshape(A, (2, 3, -1)) @ B[1:, ::-1]": {"A": (96,), "B": (17, 8)},
    "A[0] @ B": {"A": (2, 16), "B": (3, 16, 8)},
    "A[rows] @ B[:, 0]": {"A": (50, 16), "B": (16, 2)},
    "A[rows[:0]] @ B": {"A": (50, 16), "B": (16, 8)},
    "A @ cast(B * repeat(S, 8, dim=0), f16)": {"A": (9, 32), "B": (32, 8), "S": (4, 8)},
    "A @ B * sum(A, dim=-1, keepdim=True) - B[0]": {"A": (9, 16), "B": (16, 8)},
}
USUAL = ("A[rows] @ B", "A @ concat((B, Up), dim=-1)", "concat((A, U), dim=-1) @ concat((B, V), dim=0)")


@pytest.mark.parametrize("text", few_on_sim(PRODUCTS, *USUAL))
def test_the_product_is_numpys(on_device, text):
    inputs = {name: integers(shape, seed=ord(name[0])) for name, shape in PRODUCTS[text].items()} | {"rows": ROWS}
    expected = eval(text, reference.namespace(inputs) | {"cast": reference.cast, "f16": "f16"})
    assert_agrees(on_device.run(f"_ = rows; D: f32 = {text}", inputs), expected)


@pytest.mark.parametrize("dtype", few_on_sim(["f2", "i1"], "f2"))
def test_a_row_that_is_not_there_is_nan_or_zero(on_device, dtype):
    rows = np.array([3, -1, 9, 2**32 + 1, 3, -(2**63), 8])
    inputs = {"A": integers((9, 32), dtype), "B": integers((32, 16), dtype), "rows": rows}
    expected = reference.take(inputs["A"], rows).astype(np.float64) @ inputs["B"]
    assert_agrees(on_device.run("accum = A[rows] @ B; D = accum", inputs), expected)


GATED = "B: f16[k, n // 2]; Up: f16[k, n // 2]; g, u = chunk(A @ concat((B, Up), dim=-1), 2); D = silu(g) * u"


def test_sizes_are_the_products_and_parts_lie_as_their_operand_does(evtc):
    def signature(*options):
        report = evtc.json("emit", "-e", GATED, "--format", "ir", "--gemm", "8x64x16", *options)
        return {tensor["name"]: (tensor["shape"], tensor["strides"]) for tensor in report["signature"]}

    by_columns, by_rows = ([16, 32], [1, 16]), ([16, 32], [32, 1])
    assert signature() == {"A": ([8, 16], [16, 1]), "B": by_columns, "Up": by_columns, "D": ([8, 32], [32, 1])}
    assert signature("--layout-b", "row")["Up"] == by_rows
    assert signature(*evtc.bind({"Up": integers((16, 32))}))["Up"] == by_rows
    evtc.refuses("emit", "-e", GATED, "--gemm", "8x63x16", saying="n = 62, but 63")
    evtc.refuses("emit", "-e", GATED, "--gemm", "8x64x16", *evtc.bind({"B": integers((16, 64))}), saying="n = 96")
    convolution = ("--conv", "fprop", "--input", "1x4x4x8", "--filter", "8x1x1x8")
    evtc.refuses("emit", "-e", "D = A @ B", *convolution, saying="a convolution's program cannot multiply")


def test_against_judges_a_written_product(evtc):
    inputs = {"A": integers((50, 16)), "B": integers((16, 8)), "rows": ROWS}
    for rows, status in [(ROWS, 0), (np.roll(ROWS, 1), 1)]:
        theirs = evtc.bind({"D": inputs["A"][rows] @ inputs["B"]}, "--against")
        evtc("check", "-e", "D = A[rows] @ B", *evtc.bind(inputs), *theirs, status=status)


def test_vectors_run_along_their_own_axes_of_square_operands(evtc):
    inputs = {"A": integers((8, 8)), "B": integers((8, 8), seed=1), "r": integers((8,)), "c": integers((8,), seed=1)}
    program = "r: f16[m]; c: f16[k]; D = cast(A * r[:, None] + c, f16) @ cast(B * c[:, None] + r[...], f16)"
    a, b, r, c = map(np.float64, inputs.values())
    assert_agrees(evtc.run(program, inputs), (a * r[:, None] + c) @ (b * c[:, None] + r))


def test_sizes_that_nobody_asked_for_give_way(evtc):
    program = "rows: i32[200]; D = A[rows] @ B"
    assert evtc.json("emit", "-e", program, "--format", "ir")["signature"][-1]["shape"][0] == 200
    evtc.refuses("emit", "-e", program, "--gemm", "70x8x8", saying="m = 200, but 70")


@only("sim", "cuda")
def test_check_picks_a_problem_for_declared_operands(on_device):
    assert on_device.json("check", "-e", GATED)["weakness"] is None


@only("sim", "cuda")
def test_an_output_may_replace_an_input_that_the_product_reads(on_device):
    program = "W: f16[64, n]; B: f16[k - 64, n]; r: i32[m]; E = W * 2; R = r + 1; D = A[r] @ concat((B, W))"
    options = "--gemm 70x64x128 --in-place E=W --in-place R=r --fill integer"
    assert on_device.json("check", "-e", program, *options.split())["failure"] is None
    on_device.refuses("check", "-e", program, "--gemm", "64x64x128", "--in-place", "D=W", saying="'W'")
