"""Layout operations, positions and random numbers against NumPy."""

import numpy as np
import pytest
import reference
from harness import assert_agrees, few_on_sim, integers, operands, product

OF_NO_PRODUCT = "index(1) * size(2) + index(2)"
CASES = {
    "permute and reshape": [
        "transpose(x)",
        "permute(x, indices=(0, 2, 1))",
        "permute(x, (2, 0, 1))",
        "reshape(x, new_shape=(-1, 6, 16))",
        "reshape(x, (-1,))",
        "reshape(x, (96, -1))",
        "permute(reshape(x, (2, -1, 3, 32)), (0, 2, 1, 3))",
        "reshape(transpose(x), (2, -1)) + 1",
        "transpose(transpose(x) * 2) + x",
        "x + transpose(transpose(C) * 3)",
    ],
    "indexing": [
        *("x[1]", "x[-1, 3]", "x[:, :, 0]", "x[1, 2, 3]", "x[:, None]", "x[..., None]", "x[None, ..., 5, :]"),
        *("x[..., 1::2]", "x[:, :, :64]", "x[:, 3:-4]", "x[..., -5:]", "x[:, ::3, 7:90:5]", "x[..., :1000]"),
        *("x[..., ::-1]", "x[:, 30:2:-4]", "x[:, 5:5]", "x[..., 1:] - x[..., :-1]", "x - x[:, :1]", "x * C[0, 0]"),
        "x[..., : size(-1) // 2]",
    ],
    "joining": [
        *("stack((x, C), dim=0)", "stack((x, -x, x * 2), dim=-1)", "stack((x, x + 1), dim=2)"),
        *("concat((x, C), dim=-1)", "concat((x, x[:, :3] * 2), dim=1)", "concat((x[1:], x, x[:1]), dim=0)"),
        *("concat((-x[..., 48:], x[..., :48]), dim=-1)", "interleave(x, -x)", "interleave(C, x)"),
    ],
    "positions": [
        *(f"where(x > 0, index({dim}), -1)" for dim in (0, 1, 2, -1, -2)),
        *("x * size(0) + size(-1)", "where(index(-1) <= index(-2), x, -inf)", OF_NO_PRODUCT),
        *("transpose(x) + index(1, transpose(x))", "x[0, ::2] * size(0, x[0, ::2]) + index(-1, x[0, ::2])"),
        "reshape(x, (size(0) * size(1), size(2)))",
    ],
}


@pytest.fixture
def inputs():
    return {**operands(37, 96, 24, (2,)), "C": integers((2, 37, 96), np.float32, limit=50)}


def values_of(inputs):
    return {"x": product(inputs) + inputs["C"], "accum": product(inputs), "C": inputs["C"]}


@pytest.mark.parametrize("group", CASES)
def test_together(on_device, inputs, group):
    on_device.compare("x = accum + C", CASES[group], inputs, values_of(inputs))


@pytest.mark.parametrize(
    "case", few_on_sim(case for cases in CASES.values() for case in cases if case != OF_NO_PRODUCT)
)
def test_alone(on_device, inputs, case):
    on_device.compare("x = accum + C", [case], inputs, values_of(inputs))


SPLITS = {
    "chunk": ("gate, up = chunk(x, 2)", "relu(gate) * up"),
    "three chunks": ("q, k, v = chunk(x, 3)", "q * k - v"),
    "deinterleave": ("gate, up = deinterleave(x)", "relu(gate) * up"),
    "rotation": ("even, odd = deinterleave(reshape(x, (-1, 3, 32)))", "interleave(even * 2 - odd, even + odd * 3)"),
    "rotation of a part of each head": (
        "heads = reshape(x, (-1, 2, 48)); low, high = chunk(heads[..., :16], 2)",
        "concat((low * 2 - high, low + high * 3, heads[..., 16:]), dim=-1)",
    ),
}


@pytest.mark.parametrize("name", few_on_sim(SPLITS, "chunk", "rotation", "rotation of a part of each head"))
def test_splits_of_the_last_dimension(on_device, inputs, name):
    split, expression = SPLITS[name]
    values = values_of(inputs)
    exec(split, reference.namespace(values), values)
    on_device.compare(f"x = accum + C; {split}", [expression], inputs, values)


@pytest.mark.parametrize(
    ("counter", "key", "words"),
    [  # Random123's known answers.
        ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xA4093822, 0x299F31D0],
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_the_reference_philox(counter, key, words):
    assert [int(word) for word in reference.philox(counter, key)] == words


@pytest.mark.parametrize("shape", few_on_sim([((2, 37, 96),), ((5, 7),), ((130, 262),)], ((2, 37, 96),)))
@pytest.mark.parametrize("seed", [0, 2**31 - 1, -7, np.array([12345], np.int32)], ids=str)
def test_random(on_device, shape, seed):
    inputs = {**operands(*shape[-2:], 8, shape[:-2]), "seed": seed}
    uniform, dropped = on_device.run(
        "R: f32 = random(seed); D = where(R >= 0.25, accum, 0.0); return R, D", inputs, "R D"
    )
    expected = reference.random(np.ravel(seed)[0], shape)
    assert_agrees(uniform, expected)
    assert_agrees(dropped, np.where(expected >= 0.25, product(inputs), 0))


def test_outputs_that_alternate_by_groups_of_heads(on_device):
    inputs = operands(20, 512, 16)
    heads = product(inputs).reshape(20, 2, 4, 64)
    program = "x = reshape(accum, (-1, 2, 4, 64)); Q = x[:, :, :2]; K = relu(x[:, :, 2]); V = x[:, :, 3]"
    results = on_device.run(program, inputs, "Q K V")
    for result, expected in zip(results, (heads[:, :, :2], np.maximum(heads[:, :, 2], 0), heads[:, :, 3]), strict=True):
        assert_agrees(result, expected)
