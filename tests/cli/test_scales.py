"""`matmul`'s `scale_a`, `scale_b` and `block`, against NumPy."""

import numpy as np
import pytest
from harness import assert_agrees, few_on_sim, integers, only
from test_ragged import ragged_product


def powers(shape, seed=0):
    """With small integers for operands, sums are then exact in any order."""
    return np.float32(2.0 ** integers(shape, np.int8, seed=seed))


def scales_for(a, b, block, spans):
    """For matrices. A span of 0 leaves that scale out."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    blocks = -(-k // block)
    scales = {"sa": powers((*a.shape[:-2], -(-m // spans[0]), blocks), 1)} if spans[0] else {}
    return scales | ({"sb": powers((*b.shape[:-2], blocks, -(-n // spans[1])), 2)} if spans[1] else {})


def dequantised(inputs, block, spans):
    a, b = np.float64(inputs["A"]), np.float64(inputs["B"])
    if "sa" in inputs:
        a = a * inputs["sa"].repeat(spans[0], -2).repeat(block, -1)[..., : a.shape[-2], : a.shape[-1]]
    if "sb" in inputs:
        b = b * inputs["sb"].repeat(block, -2).repeat(spans[1], -1)[..., : b.shape[-2], : b.shape[-1]]
    return a, b


def program_for(inputs, block):
    keywords = {"sa": "scale_a", "sb": "scale_b", "ends": "offsets"}
    given = "".join(f", {keyword}={name}" for name, keyword in keywords.items() if name in inputs)
    return f"D: f32 = matmul(A, B{given}, block={block})"


CASES = [(block, spans) for block in (16, 32, 64, 128) for spans in ((1, 128), (1, 1), (128, 128), (128, 0), (0, 1))]


@pytest.mark.parametrize("dtype", few_on_sim(["e4m3", "bf16", "i8"], "e4m3"))
@pytest.mark.parametrize(("block", "spans"), few_on_sim(CASES, (128, (1, 128)), (32, (0, 1))))
def test_each_block_has_its_scales(on_device, block, spans, dtype):
    inputs = {"A": integers((131, 272)), "B": integers((136, 272)).T}
    inputs |= scales_for(inputs["A"], inputs["B"], block, spans)
    result = on_device.run(program_for(inputs, block), inputs, options=f"--type A={dtype} --type B={dtype}")
    assert_agrees(result, np.matmul(*dequantised(inputs, block, spans)))


@pytest.mark.parametrize("along", ["rows", "k"])
@pytest.mark.parametrize(("block", "spans"), few_on_sim(CASES[::3], (128, (1, 128))))
def test_blocks_and_spans_ignore_the_edges_of_groups(on_device, block, spans, along):
    inputs = {"A": integers((140, 150)), "B": integers((4, 150, 130) if along == "rows" else (150, 130))}
    inputs |= scales_for(inputs["A"], inputs["B"], block, spans) | {"ends": np.int32([5, 5, 70, 133])}
    result = on_device.run(program_for(inputs, block), inputs, options="--dtype e4m3")
    assert_agrees(result, ragged_product(*dequantised(inputs, block, spans), inputs["ends"]))


def test_scales_that_no_group_reads_may_hold_anything(on_device):
    inputs = {"A": integers((9, 96)), "B": integers((96, 8)), "ends": np.int32([0, 20, 40])}
    inputs |= scales_for(inputs["A"], inputs["B"], 32, (1, 1))
    expected = ragged_product(*dequantised(inputs, 32, (1, 1)), inputs["ends"])
    inputs["sa"][:, 2] = inputs["sb"][2] = np.nan
    assert_agrees(on_device.run(program_for(inputs, 32), inputs), expected)


def test_leading_dimensions_broadcast(on_device):
    inputs = {"A": integers((2, 3, 9, 48)), "B": integers((3, 48, 8)), "sa": powers((2, 1, 9, 3)), "sb": powers((3, 8))}
    assert_agrees(on_device.run(program_for(inputs, 16), inputs), np.matmul(*dequantised(inputs, 16, (1, 1))))


def test_a_vector_has_a_vector_of_scales(on_device):
    inputs = {"A": integers((48,)), "B": integers((48, 8)), "sa": powers((3,))}
    expected = (inputs["A"] * inputs["sa"].repeat(16)) @ inputs["B"]
    assert_agrees(on_device.run(program_for(inputs, 16), inputs), expected)


@pytest.mark.parametrize("options", ["", "--arch sm_80"])
def test_one_kernel_stores_a_quantised_operand_and_its_scales(on_device, evtc, options):
    """Each block's greatest is a power of two, so quantising is exact. The epilogue reads the scales too."""
    a = integers((9, 96)) * powers((9, 3)).repeat(32, 1)
    inputs = {"A": a, "B": integers((16, 80)).T, "rows": np.int32([8, 0, 3, 3, 1])}
    program = """steps = max(reshape(abs(A), (size(0, A), 3, 32)), dim=-1) / 8
values = cast(A / repeat(steps, 32, dim=1), e4m3)[:, :80]
D: f32 = matmul(values[rows], cast(B, e4m3), scale_a=steps[rows], block=32)"""
    text = evtc("explain", "-e", program, *evtc.bind(inputs), *options.split()).out
    assert (
        "and its scales" in text and "left operand: the program computes" not in text and "prepares scale_a" not in text
    )
    steps = abs(a).reshape(9, 3, 32).max(-1) / 8
    expected = (a[:, :80] @ inputs["B"] + steps.sum(1, keepdims=True))[inputs["rows"]]
    assert_agrees(on_device.run(f"{program} + sum(steps, dim=1)[rows][:, None]", inputs, options=options), expected)


def test_a_helper_may_come_before_the_product(on_device):
    inputs = {"A": integers((9, 16)), "B": integers((16, 8)), "sb": powers((1, 8))}
    program = "def twice(x):\n    return 2 * x\nD: f32 = matmul(A, B, scale_b=sb)"
    assert_agrees(on_device.run(program, inputs), np.matmul(*dequantised(inputs, 128, (0, 1))))


def test_scales_are_expressions_and_are_printed(on_device, evtc):
    inputs = {"A": integers((9, 64)), "B": integers((2, 64, 8)), "ends": np.int32([2, 5]), "sa": powers((9, 2))}
    inputs |= {"rows": np.int32([8, 0, 3, 3, 1]), "bytes": np.uint8(127 + integers((2, 2, 8)))}
    program = "D: f32 = matmul(A[rows], B, offsets=ends, scale_a=sa[rows], scale_b=unpack(bytes, e8m0), block=32)"
    a, b = dequantised(inputs | {"sb": 2.0 ** (inputs["bytes"] - 127.0)}, 32, (1, 1))
    for text in (program, evtc("emit", "-e", program, *evtc.bind(inputs), "--format", "ir").out):
        assert_agrees(on_device.run(text, inputs), ragged_product(a[inputs["rows"]], b, inputs["ends"]))


@pytest.mark.parametrize(
    ("program", "causes"),
    [
        ("s: f32[m, 2]; D = matmul(A, B, scale_a=s)", ["'s' has the shape (200, 2)", "(200, 3)", "(2, 3)"]),
        ("s: f32[n, 3]; D = matmul(A, B, scale_b=s)", ["'s' has the shape (130, 3)", "(3, 130)", "(3, 2)"]),
        ("s: f32[m, 3]; D = matmul(A, B, scale_a=s, block=64)", ["in blocks of 64", "(200, 5)"]),
        ("s: f32[2, m, 3]; D = matmul(A, B, scale_a=s)", ["'s' has the shape (2, 200, 3)"]),
        ("s: f32[3, 2]; B: f16[4, k, n]; D = matmul(A, B, offsets=e, scale_b=s)", ["'s'", "(4, 3, 2)"]),
        ("s: u8[m, 3]; D = matmul(A, B, scale_a=s)", ["'s' is u8", "unpack(x, e8m0)"]),
        ("s: f32[m, 3]; D = matmul(A, B, scale_a=s, block=100)", ["16, 32, 64 or 128, not 100"]),
        ("s: f32[m, 3]; D = matmul(A, B, scale_a=s, block=width)", ["block must be"]),
    ],
)
def test_refusals(evtc, program, causes):
    evtc.refuses("emit", "-e", program, "--gemm", "200x130x300", saying=causes)


@only("sim", "cuda")
def test_an_epilogue_leaves_room_for_scales_in_the_smallest_shared_memory(on_device):
    program = "s: f32[2, 2]; D = sum(matmul(A, B, scale_b=s, block=64), dim=-1)"
    on_device("check", "-e", program, "--gemm", "9x136x128", "--arch", "sm_75")
