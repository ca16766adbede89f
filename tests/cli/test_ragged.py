"""`matmul(x, y, offsets=ends)` and `group_index()`, against NumPy."""

import numpy as np
import pytest
import reference
from harness import assert_agrees, few_on_sim, integers, only

EXTENT = 150
OFFSETS = {
    "uneven": np.int32([5, 70, 71, 133, 150]),
    "empty groups": np.int32([0, 0, 37, 37, 150, 150]),
    "one group has all": np.int32([0, 150, 150]),
    "a single group": np.int32([150]),
    "ends short": np.int32([9, 64, 101]),
    "no group has any": np.int32([0, 0, 0]),
    "falling": np.int32([40, 17, 90, 3, 120]),
    "negative": np.int32([-1, 30, -(2**31), 150]),
    "past the end": np.int32([30, 151, 2**31 - 1, 40]),
    "i64": np.int64([-(2**32) + 50, 20, 2**32 + 30, 40]),
    "u8": np.uint8([3, 130, 255]),
    "4,096 groups": np.sort(np.random.default_rng(0).integers(0, EXTENT + 1, 4096)).astype(np.int32),
}
USUAL = ("empty groups", "falling", "i64")


def spans(offsets, extent):
    ends = np.maximum.accumulate(np.clip(offsets.astype(np.int64), 0, extent))
    return [slice(begin, end) for begin, end in zip([0, *ends[:-1]], ends, strict=True)]


def groups_of_rows(offsets, rows):
    groups = np.full(rows, len(offsets) - 1)
    for group, span in enumerate(spans(offsets, rows)):
        groups[span] = group
    return groups


def ragged_product(a, b, offsets):
    a, b = a.astype(np.float64), b.astype(np.float64)
    with np.errstate(invalid="ignore"):
        if b.ndim == 2:
            return np.stack([a[:, span] @ b[span] for span in spans(offsets, len(b))])
        result = np.zeros((len(a), b.shape[2]))
        for group, span in enumerate(spans(offsets, len(a))):
            result[span] = a[span] @ b[group]
        return result


def problem(along, offsets, dtype=np.float16, extent=EXTENT):
    """The layouts are those of an expert's forward pass, and of its weights' gradient."""
    if along == "k":
        return {"A": integers((extent, 16), dtype).T, "B": integers((extent, 24), dtype), "ends": offsets}
    weights = integers((len(offsets), 24, 32), dtype).transpose(0, 2, 1)
    return {"A": integers((extent, 32), dtype), "B": weights, "ends": offsets}


def expected(inputs):
    return ragged_product(inputs["A"], inputs["B"], inputs["ends"])


PLAIN = "D: f32 = matmul(A, B, offsets=ends)"
both_ways = pytest.mark.parametrize("along", ["rows", "k"])


@pytest.mark.parametrize("name", few_on_sim(OFFSETS, *USUAL))
def test_each_row_takes_its_groups_matrix(on_device, name):
    ends = OFFSETS[name]
    inputs = problem("rows", ends) | {"bias": integers((len(ends), 24), limit=9)}
    program = "accum = matmul(A, B, offsets=ends); G = group_index(); D: f32 = accum + bias[G]; return D, G"
    result, groups = on_device.run(program, inputs, "D G")
    assert groups.dtype == np.int32
    assert_agrees(groups, groups_of_rows(ends, EXTENT))
    assert_agrees(result, expected(inputs) + inputs["bias"][groups])


@pytest.mark.parametrize("name", few_on_sim(OFFSETS, *USUAL))
def test_each_group_sums_its_part_of_k(on_device, name):
    inputs = problem("k", OFFSETS[name])
    assert_agrees(on_device.run(PLAIN, inputs), expected(inputs))


@both_ways
def test_nothing_to_divide(on_device, along):
    inputs = problem(along, np.int32([0, 3, 0]), extent=0)
    assert_agrees(on_device.run(PLAIN, inputs), np.zeros((3, 16, 24) if along == "k" else (0, 24)))


@both_ways
@pytest.mark.parametrize("dtype", few_on_sim(["f4", "i1"]))
def test_other_types(on_device, along, dtype):
    inputs = problem(along, OFFSETS["uneven"], dtype)
    assert_agrees(on_device.run(PLAIN, inputs), expected(inputs))


@both_ways
def test_nan_stays_on_its_side_of_an_edge(on_device, along):
    inputs = problem(along, np.int32([5, 5, 70, 101]))
    by_row = inputs["A"].T if along == "k" else inputs["A"]
    by_row[4, 1] = by_row[70, 2] = by_row[101:] = np.nan
    if along == "k":
        inputs["B"][69, 3] = inputs["B"][101:] = np.nan
    else:
        inputs["B"][1] = inputs["B"][3, 0, 7] = np.nan
    wanted = expected(inputs)
    assert 0 < np.isnan(wanted).mean() < 0.2
    assert_agrees(on_device.run(PLAIN, inputs), wanted)


def test_an_experts_first_layer(on_device):
    ends, rows = OFFSETS["uneven"], np.random.default_rng(1).integers(-1, 41, EXTENT)
    inputs = problem("rows", ends, extent=40) | {"rows": rows, "weight": integers((EXTENT,))}
    program = "gate, up = chunk(matmul(A[rows], B, offsets=ends), 2); D: f32 = relu(gate) * up * weight[:, None]"
    gate, up = np.split(ragged_product(reference.take(inputs["A"], rows), inputs["B"], ends), 2, axis=1)
    assert_agrees(on_device.run(program, inputs), np.maximum(gate, 0) * up * inputs["weight"][:, None])


def test_an_expert_that_is_not_there_gives_nan(on_device):
    experts = np.int32([2, -1, 0, 3])
    inputs = problem("rows", np.int32([40, 50, 100])) | {"ends": np.int32([40, 50, 100, 150]), "experts": experts}
    wanted = ragged_product(inputs["A"], reference.take(inputs["B"], experts), inputs["ends"])
    assert_agrees(on_device.run("D: f32 = matmul(A, B[experts], offsets=ends)", inputs), wanted)


def test_a_weight_gradient_with_gathered_rows(on_device):
    ends, rows = OFFSETS["empty groups"], np.random.default_rng(2).integers(0, 40, EXTENT)
    inputs = {"A": integers((40, 16)), "B": integers((EXTENT, 24)), "rows": rows, "ends": ends}
    result = on_device.run("D: f32 = matmul(transpose(A[rows]), B, offsets=ends)", inputs)
    assert_agrees(result, ragged_product(inputs["A"][rows].T, inputs["B"], ends))
    assert not result[[0, 1, 3, 5]].any()


def test_sums_along_rows_and_for_each_group(on_device):
    starts = np.int32([7, 12, 77, 77, 140])
    ends = starts[1:] - 7
    inputs = problem("rows", ends)
    program = """accum = matmul(A, B, offsets=ends[1:] - ends[0])
R: f32 = sum(accum, dim=1)
S: f32 = add_along_axis(accum, group_index()[:, None], 4, dim=0)"""
    rows, groups = on_device.run(program, inputs | {"ends": starts}, "R S")
    assert_agrees(rows, expected(inputs).sum(axis=1))
    assert_agrees(groups, [expected(inputs)[span].sum(axis=0) for span in spans(ends, EXTENT)])


REFUSALS = {
    "a leading 0": ({"ends": np.int32([0, 5, 70, 150])}, ["'ends' has 4 offsets", "3 matrices"]),
    "floats": ({"ends": np.float32([5, 70, 150])}, "'ends' is f32"),
    "bools": ({"ends": np.array([True, True, True])}, "'ends' is bool"),
    "a matrix": ({"ends": np.int32([[5, 70, 150]])}, "'ends' has the shape (1, 3)"),
    "a number": ({"ends": np.array(150, np.int32)}, "'ends' has the shape ()"),
    "none": ({"ends": np.int32([]), "B": integers((32, 8))}, "'ends' has the shape (0"),
    "batches": ({"A": integers((3, 50, 32))}, "with offsets, the operands are"),
    "a vector": ({"B": integers((32,))}, "with offsets, the operands are"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_what_does_not_fit_is_refused_by_name(evtc, name):
    changes, cause = REFUSALS[name]
    inputs = problem("rows", np.int32([5, 70, 150])) | changes
    evtc.refuses("run", "-e", PLAIN, *evtc.bind(inputs), "--out", "D=d.npy", "--device", "cpu", saying=cause)


@pytest.mark.parametrize("product", ["A @ B", "matmul(A, B, offsets=ends)"])
def test_only_rows_have_a_group_index(evtc, product):
    evtc.refuses("emit", "-e", f"D = {product}; G = group_index()", saying="group_index() gives each row's group")


EXPERTS = "B: f16[5, k, n]; bias: f32[5, n]; accum = matmul(A, B, offsets=ends); D = accum + bias[group_index()]"


def test_sizes_alone_make_a_problem(evtc):
    def signature(program):
        report = evtc.json("emit", "-e", program, "--format", "ir", "--gemm", "40x24x16")
        return {tensor["name"]: (tensor["type"], tensor["shape"], tensor["strides"]) for tensor in report["signature"]}

    assert signature(EXPERTS)["ends"] == ("i32", [5], [1])
    assert signature(EXPERTS)["B"] == ("f16", [5, 16, 24], [384, 1, 16])
    assert signature(PLAIN)["D"][1] == [8, 40, 24]
    assert signature("ends: i64; " + PLAIN)["ends"] == ("i64", [8], [1])
    assert signature("ends: i32[3]; " + PLAIN)["D"][1] == [3, 40, 24]


@only("sim", "cuda")
@pytest.mark.parametrize("program", [EXPERTS, PLAIN])
@pytest.mark.parametrize("options", ["", "--samples 200"])
def test_check_fills_the_offsets(on_device, program, options):
    assert on_device.json("check", "-e", program, "--gemm", "150x24x160", *options.split())["ok"]


@both_ways
@pytest.mark.parametrize("options", [(), ("--samples", "100000")])
def test_another_kernel_is_held_to_its_groups(evtc, along, options):
    ends = np.int32([3, 3, 70, 140])
    inputs = problem(along, ends)
    rng = np.random.default_rng(3)
    inputs |= {name: rng.standard_normal(inputs[name].shape).astype(np.float16) for name in "AB"}

    def judge(result, status):
        theirs = evtc.bind({"D": result.astype(np.float32)}, "--against")
        evtc("check", "-e", PLAIN, *evtc.bind(inputs), *theirs, *options, status=status)

    judge(expected(inputs), 0)
    for moved in ([4, 4, 70, 140], [3, 3, 70, 141]):
        judge(expected(inputs | {"ends": np.int32(moved)}), 1)
    not_quite_zero = expected(inputs)
    not_quite_zero[1 if along == "k" else 140, 0] = 1e-30
    judge(not_quite_zero, 1)


def test_a_short_group_has_the_bound_of_a_short_sum(evtc):
    rng = np.random.default_rng(4)
    a, b = (rng.uniform(0.5, 1, shape).astype(np.float16) for shape in [(4, 4000), (4000, 4)])
    inputs = {"A": a, "B": b, "ends": np.int32([8, 4000])}
    for group, status in [(0, 1), (1, 0)]:
        result = expected(inputs)
        result[group] *= 1 + 2e-5
        theirs = evtc.bind({"D": result.astype(np.float32)}, "--against")
        evtc("check", "-e", PLAIN, *evtc.bind(inputs), *theirs, status=status)


def test_uncertain_offsets_prove_nothing(evtc):
    inputs = problem("rows", np.int32([40, 150]))
    theirs = evtc.bind({"D": expected(inputs | {"ends": np.int32([39, 150])}).astype(np.float32)}, "--against")
    program = "D: f32 = matmul(A, B, offsets=cast(exp(ends), i32))"
    for first, status in [(39.5, 5), (40, 1)]:  # casts round to nearest
        logarithms = np.log(np.float32([first, 200]))
        evtc("check", "-e", program, *evtc.bind(inputs | {"ends": logarithms}), *theirs, status=status)
