"""`Cache[slots] = value`, against the same statements in NumPy."""

import numpy as np
import pytest
import reference
from harness import assert_agrees, few_on_sim, integers, only, operands, product

M, N = 20, 24
SLOTS = np.random.default_rng(0).permutation(30)[:M]
STORES = {
    "rows": ((30, N), "K[slots] = x"),
    "columns": ((N, 30), "K[:, slots] = transpose(x)"),
    "keys and values": (
        (2, 30, 3, 4),
        "a, b = chunk(x, 2)\nK[0, slots] = reshape(a, (-1, 3, 4))\nK[1, slots] = b[:, :1, None]",
    ),
    "beside slices": ((3, 30, 60), "K[1:, slots, 55:7:-2] = x"),
    "parted from an integer": ((2, N, 30), "K[1, :, slots] = x"),
    "a grid of slots": ((30, 2, N), "K[reshape(slots, (4, 5)), 1] = reshape(x, (4, 5, -1))"),
    "one slot": ((30, M, N), "K[slots[3]] = x"),
    "computed slots": ((61, N), "K[slots * 2 + 1] = x\nK[slots * 2] = -x"),
    "slices alone": ((M + 3, 2 * N), "K[3:, ::2] = x\nK[0] = x[1, 1]\nK[None, 1, 1::2] = x[0]"),
    "in order": ((30, N), "K[...] = 7\nK[slots] = x\nK[5:15, 4:] = x[:10, 4:] + 1\nK[slots[:4]] = x[0]"),
    "a reduction": ((30,), "K[slots] = sum(x, dim=-1)"),
    "nothing": ((30, N), "K[slots[:0]] = x[:0]\nK[30:] = x[0]"),
    "a scalar": ((), "K[...] = max(x)"),
}


def stored(on_device, statements, contents, slots, options=""):
    inputs = operands(M, N, 16) | {"slots": slots, "K": contents}
    return on_device.run(f"_ = slots; x = accum\n{statements}", inputs, "K", options), product(inputs)


@pytest.mark.parametrize("name", few_on_sim(STORES, "keys and values", "parted from an integer", "in order"))
def test_stores_are_numpys(on_device, name):
    shape, statements = STORES[name]
    contents = np.asarray(integers(shape, limit=100))
    result, x = stored(on_device, statements, contents, SLOTS)
    exec(statements, reference.namespace({"x": x, "slots": SLOTS}) | {"K": contents})
    np.testing.assert_array_equal(result, contents, strict=True)


@pytest.mark.parametrize("fuse", few_on_sim(["all", "none"], "all"))
def test_slots_outside_are_dropped_and_repeated_ones_get_one_of_their_values(on_device, fuse):
    slots = np.array([-1, -30, 30, 2**31, 2**32, 2**32 + 1, -(2**32) + 2, 2**63 - 1, -(2**63)] + [29] + [4, 5] * 5)
    result, x = stored(on_device, "K[slots] = x", np.full((30, N), 99, np.float16), slots, f"--fuse {fuse}")
    for slot, row in enumerate(result):
        offered = x[slots == slot] if slot in slots else np.full((1, N), 99)
        assert (row == offered).any(axis=0).all(), slot


@pytest.mark.parametrize("fuse", few_on_sim(["all", "none"], "all"))
def test_nibbles_that_repeated_slots_contest_are_not_mixed(on_device, device, fuse):
    """Each value has one bit, so a mixture has more."""
    rows = 4096 if device == "cuda" else 40
    bits = 1 << np.arange(rows) // 2 % 4
    inputs = operands(rows, N, 16) | {"slots": np.arange(rows) % 2, "bits": bits[:, None].astype(np.float16)}
    inputs["K"] = np.zeros((2, N), np.uint8)
    result = on_device.run("K: u4\nK[slots] = accum * 0 + bits", inputs, "K", f"--fuse {fuse}")
    assert np.isin(result, [1, 2, 4, 8]).all()


@pytest.mark.parametrize(("name", "dtype"), few_on_sim([("f16", "f2"), ("f32", "f4"), ("i64", "i8")], ("f16", "f2")))
def test_what_is_not_written_keeps_its_very_bits(on_device, name, dtype):
    """Random bits hold NaNs with payloads, some of them signalling."""
    contents = np.frombuffer(np.random.default_rng(1).bytes(3000 * N * int(dtype[1])), dtype).reshape(3000, N)
    result, x = stored(on_device, f"K: {name}\nK[slots, 1:] = x[:, 1:]", contents, SLOTS)
    expected = contents.copy()
    expected[SLOTS, 1:] = x[:, 1:]
    assert result.tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", few_on_sim(["bf16", "e4m3", "i8", "i4", "bool"], "i4"))
def test_a_value_is_rounded_to_the_type_of_its_place(on_device, name):
    contents = reference.cast(integers((30, N + 1), limit=1), name)
    result, x = stored(on_device, "K[slots, 1:] = x * 9.25", contents, SLOTS, f"--type K={name}")
    contents[SLOTS, 1:] = reference.cast(x * 9.25, name)
    assert_agrees(result, contents)


def test_a_file_can_be_updated_where_it_is(evtc):
    inputs = operands(M, N, 16) | {"slots": SLOTS, "K": np.ones((30, N), np.float16, order="F")}
    evtc("run", "-e", "K[slots] = accum", *evtc.bind(inputs), "--out", "K=K.npy")
    inputs["K"][SLOTS] = product(inputs)
    assert_agrees(evtc.load("K.npy"), inputs["K"])


def test_a_cache_that_is_not_bound_is_refused(evtc):
    given = evtc.bind(operands(M, N, 16) | {"slots": SLOTS})
    run = ("run", *given, "--out", "Cache=out.npy", "-e")
    evtc.refuses(*run, "Cache[slots] = accum", saying=["'Cache' is written only in part", "Cache: bf16["])
    evtc.refuses(*run, "Cache: f16[30, n]; Cache[slots] = accum", saying="--in Cache=")
    program = "Cache: f16[m, n]; Cache[slots] = accum + C"
    check = ("check", "-e", program, "--gemm", f"{M}x{N}x16", *given[-2:])
    evtc.refuses(*check, "--in-place", "Cache=C", saying="cannot take an input's place")


def test_against_judges_the_whole_cache(evtc):
    slots = np.where(np.arange(M) == 0, SLOTS[1], SLOTS)
    inputs = operands(M, N, 16) | {"slots": slots, "K": integers((30, N), limit=100)}
    x, words = product(inputs), ["check", "-e", "K[slots] = accum", *evtc.bind(inputs), "--against", "K=theirs.npy"]
    right = inputs["K"].copy()
    right[slots] = x
    for slot, row, status in [(slots[0], x[0], 0), (slots[0], x[1], 0), (slots[2], x[3], 1), (SLOTS[0], 0, 1)]:
        theirs = right.copy()
        theirs[slot] = row
        evtc.bind({"theirs": theirs})
        evtc(*words, status=status)
    evtc.refuses("check", "-e", "K: f16[30, n]; K[slots] = accum", *words[3:-4], *words[-2:], saying="--in K=")


def test_only_what_is_stored_counts_as_proof(evtc):
    inputs = operands(M, N, 16)
    for contents, slots, status in [(np.zeros((40000, N), "f2"), SLOTS, 0), (integers((30, N)), SLOTS - 30, 5)]:
        words = evtc.bind(inputs | {"slots": slots, "K": contents})
        contents[slots[slots >= 0]] = product(inputs)[slots >= 0]
        evtc.bind({"theirs": contents})
        done = evtc("check", "-e", "K[slots] = accum", *words, "--against", "K=theirs.npy", status=status)
        assert ("no store changes it" in done.out) == bool(status)


@only("sim", "cuda")
def test_a_dump_runs_again_to_its_own_results(on_device):
    program = """
        A: f16[50, k]; rows: i32[m]; slots: i64[m]; K: bf16[2, 40, n]
        x = A[rows] @ B
        K[1, slots] = x
        _, P = topk(x, 2)"""
    report = on_device.json("check", "-e", program, "--gemm", "20x24x16", "--fill", "integer", "--dump", "saved")
    folder = on_device.folder / report["dump"]
    inputs = {name: np.load(folder / f"{name}.npy") for name in ("A", "B", "rows", "slots", "K")}
    results = on_device.run((folder / "program.evt").read_text(), inputs, "P K")
    for name, result in zip("PK", results, strict=True):
        assert_agrees(result, np.load(folder / f"{name}.result.npy"))
    x = product({"A": inputs["A"][inputs["rows"]], "B": inputs["B"]})
    inputs["K"][1, inputs["slots"]] = reference.cast(x, "bf16")
    assert_agrees(results[1], inputs["K"])
