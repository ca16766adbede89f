"""Reductions, and values that use them, against NumPy."""

import numpy as np
import pytest
from harness import Case, assert_agrees, few_on_sim, integers, only, operands, product, zero_operands

TOLERANCES = {"sum": {}, "max": {}, "min": {}, "argmax": {}, "argmin": {}}
TOLERANCES |= {"mean": {"ulps": 3}, "logsumexp": {"ulps": 16, "atol": 2e-6}, "sumexp": {"ulps": 16}}


def every_reduction(arguments):
    return [Case(f"{name}(x{arguments})", **tolerance) for name, tolerance in TOLERANCES.items()]


def compare_on_product(on_device, cases, m, n, k=24, batch=(), options=""):
    inputs = {**operands(m, n, k, batch), "C": integers((*batch, m, n), np.float32)}
    x = product(inputs) + inputs["C"]
    on_device.compare("x = accum + C", cases, inputs, {"x": x, "accum": x}, options)


DIMS = ["", ", dim=-1", ", dim=1", ", dim=0", ", dim=(1, 2)", ", dim=[0, 1]", ", dim=(-1, 0)", ", keepdim=True"]
DIMS += [", dim=-2, keepdim=True", ", dim=(0, 2), keepdim=True"]


@pytest.mark.parametrize("arguments", few_on_sim(DIMS, *DIMS[:3]))
def test_every_reduction_over_every_set_of_dimensions(on_device, arguments):
    compare_on_product(on_device, every_reduction(arguments), 150, 280, batch=(2,))


@only("sim", "cuda")
@pytest.mark.parametrize(
    "options", few_on_sim(["--fuse none", "--arch sm_80", "--split-k 3", "--split-k 4 --split-k-mode parallel"])
)
@pytest.mark.parametrize("arguments", DIMS[:3])
def test_configurations_leave_reductions_unchanged(on_device, arguments, options):
    compare_on_product(on_device, every_reduction(arguments), 150, 280, 264, (2,), options)


@pytest.mark.parametrize("dim", few_on_sim([1, 0], 1))
def test_special_values(on_device, dim):
    rows = np.tile(integers((300,), np.float32, limit=5), (10, 1))
    rows[0] = -np.inf
    rows[1] = -3
    rows[2, [7, 290]] = np.nan
    rows[3, [140, 299]] = np.inf
    rows[4, [5, 260]] = -np.inf
    rows[5, [0, 270]] = np.inf, -np.inf
    rows[6] += 10000
    rows[7] -= 10000
    rows[8, [3, 299]] = np.inf, np.nan
    rows[9] = np.inf
    x = rows if dim == 1 else rows.T.copy()
    on_device.compare("x = C - accum", every_reduction(f", dim={dim}"), {**zero_operands(*x.shape), "C": x}, {"x": x})


def test_integers_and_bools(on_device):
    x = integers((40, 272), np.int32, limit=2**31 - 1)
    cases = [f"{name}(x, dim={dim})" for name in ("sum", "max", "min", "argmax") for dim in (0, 1)]
    cases += ["sum(x > 0, dim=1)", "argmin(x > 0, dim=1)", Case("mean(x % 8, dim=0)", ulps=3)]
    on_device.compare("x = X - accum", cases, {**zero_operands(40, 272, np.int8), "X": x}, {"x": x})


@pytest.mark.parametrize("options", ["", "--arch sm_75"])
def test_the_first_of_equal_zeros_or_of_unlike_nans_wins(on_device, options):
    x = np.zeros((5, 128), np.float32)
    x[0, 8::8] = -0.0
    x[1, :8] = -0.0
    x[2:, 24] = np.inf, -np.inf, 1
    x.view(np.uint32)[2, [0, 8, 16]] = 0xFFC00001, 0x7FC00002, 0x7FFFFFFF
    x.view(np.uint32)[3, [41, 49, 57]] = 0x7FFFFFFF, 0xFFC00001, 0x7FC00002
    cases = ["argmin(x, dim=1)", "argmax(x, dim=1)"]
    on_device.compare("x = X - accum", cases, {**zero_operands(5, 128), "X": x}, {"x": x}, options)


@pytest.mark.parametrize("n", [64, 1000])
def test_sumexp_does_not_depend_on_how_large_the_elements_are(on_device, n):
    x = np.repeat(np.float32([-1e9, 3e38, -3e38, -np.inf, -np.inf, 1, 1, -np.inf])[:, None], n, axis=1)
    x[4, -1], x[5, 3], x[6, n - 2], x[7, 1] = 5, np.nan, np.inf, np.nan
    expected = [n, n, n, np.nan, 1, np.nan, np.nan, np.nan]
    for dim, given in enumerate([x.T.copy(), x]):
        inputs = {**zero_operands(*given.shape), "X": given}
        total = on_device.run(f"S = sumexp(accum + X, dim={dim})", inputs, "S")
        assert_agrees(total, expected)


USES = [
    Case("softmax(x, dim=-1)", ulps=256, atol=1e-30),
    Case("softmax(x, dim=0)", ulps=256, atol=1e-30),
    Case("x - max(x, dim=-1, keepdim=True)"),
    Case("x - logsumexp(x, dim=1)[:, None]", atol=1e-5),
    Case("rsqrt(mean(x * x, dim=-1) + 0.5)", ulps=8),
    Case("x * rsqrt(mean(x * x, dim=-1, keepdim=True) + 0.5)", ulps=8),
    Case("max(sum(x, dim=0), dim=0) + min(x)"),
    Case("sum(abs(x - max(x, dim=1, keepdim=True)), dim=0)"),
    Case("max(abs(reshape(x, (size(0), -1, 8))), dim=-1)"),
    Case("reshape(x, (size(0), -1, 16)) - sum(reshape(x, (size(0), -1, 16)), dim=-1, keepdim=True)"),
    Case("sum(where(index(-1) == argmax(x, dim=-1, keepdim=True), x, 0.0), dim=-1)"),
]


@pytest.mark.parametrize(("n", "case"), few_on_sim([(n, case) for n in (96, 528) for case in USES], (96, USES[0])))
def test_a_result_can_be_used_like_any_value(on_device, n, case):
    compare_on_product(on_device, [case], 70, n)


def test_many_uses_in_one_program(on_device):
    compare_on_product(on_device, USES, 70, 272)


def test_reductions_of_nothing(on_device):
    program = "S = sum(accum, dim=1); M = mean(accum, dim=1); L = logsumexp(accum, dim=1); E = max(accum, dim=0)"
    results = on_device.run(program, operands(3, 0, 8), "S M L E")
    for result, expected in zip(results, [[0] * 3, [np.nan] * 3, [-np.inf] * 3, []], strict=True):
        assert_agrees(result, expected)


@pytest.mark.parametrize("name", ["max", "min", "sumexp", "argmax", "argmin"])
def test_extremes_of_nothing_are_refused(evtc, name):
    evtc.refuses("emit", "-e", f"D = {name}(accum, dim=1)", "--gemm", "3x0x8", saying=name)


ROLLED = ["--tile 128x128x64 --schedule pingpong", "--tile 128x192x64 --schedule pingpong", "--tile 128x256x64"]


@only("sim", "cuda")
@pytest.mark.parametrize(
    ("options", "n"),
    few_on_sim(
        [(options, n) for options in [*ROLLED, "--arch sm_80"] for n in (300, 768)], (ROLLED[0], 300), (ROLLED[1], 768)
    ),
)
def test_a_rolled_epilogue_keeps_each_patch_apart(on_device, options, n):
    inputs = {**operands(150, n, 72), "row": integers((150, 1), np.float32), "column": integers((n,), np.float32)}
    start = "x = accum * row + column"
    cases = ["argmin(x, dim=1)", "max(x, dim=0)", Case("logsumexp(x, dim=1)", **TOLERANCES["logsumexp"])]
    program = f"{start}; a = {cases[0]}; b = {cases[1]}; c = {cases[2].expression}; return a, b, c"
    assert "ROLLED = true" in on_device("emit", "-e", program, *on_device.bind(inputs), *options.split()).out
    on_device.compare(start, cases, inputs, {"x": product(inputs) * inputs["row"] + inputs["column"]}, options)
