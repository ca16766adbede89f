"""Calls and methods on NumPy's arrays."""

import copy
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import evtc

A, B, C = (np.random.default_rng(0).integers(-3, 4, shape).astype("f4") for shape in ((5, 8), (8, 6), (5, 6)))
residual = evtc.gemm("D = relu(accum + alpha) + C")
EXPECTED = np.maximum(A @ B + 1.5, 0) + C


def same(result, expected):
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("alpha", [1.5, np.float16(1.5), ml_dtypes.bfloat16(1.5), np.array(1.5), np.array([1.5], "f4")])
def test_a_scalar_may_be_a_number_or_an_array(alpha):
    same(residual(A, B, alpha=alpha, C=C), EXPECTED)


@pytest.mark.parametrize(
    "stored",
    [
        np.asfortranarray,
        lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
        lambda x: x.astype(">f4"),
        lambda x: x.astype("f8"),
        lambda x: np.frombuffer(x.tobytes(), "f4").reshape(x.shape),
        lambda x: np.frombuffer(b"." + x.tobytes(), "f4", offset=1).reshape(x.shape),
    ],
    ids=["fortran", "reversed", "big-endian", "f64", "read-only", "unaligned"],
)
def test_any_storage(stored):
    same(residual(stored(A), stored(B), alpha=1.5, C=stored(C)), EXPECTED)


@pytest.mark.parametrize("declaration", ["", "C: i32;"])
def test_i64_is_read_whole(declaration):
    wide = C.astype("i8") + 2**60 + 1
    same(evtc.gemm(f"{declaration} D = cast(accum, i32) + C")(A, B, C=wide), (A @ B).astype("i8") + wide)


@pytest.mark.parametrize("number", [2**24 + 1, np.int32(2**24 + 1), np.uint32(2**32 - 1), -(2**63), 2**53 + 1])
def test_an_integer_is_kept_whole(number):
    same(evtc.gemm("D = cast(accum * 0, i32) + n")(A, B, n=number), np.full(C.shape, number, "i8"))


def test_an_integer_beside_an_i64_is_one():
    ids = np.full(C.shape, 2**40)
    assert evtc.gemm("D = (ids + n > ids) | (accum > 1e9)")(A, B, ids=ids, n=1).all()


def test_every_bit_of_a_seed_counts():
    f = evtc.gemm("D: f32 = accum * 0 + random(seed)")
    assert len({f(A, B, seed=seed).tobytes() for seed in (0, 2**32, 2**33, -1, 2**32 - 1, -(2**63))}) == 6
    same(f(A, B, seed=np.array(-5, "i4")), f(A, B, seed=np.array(-5, "i8")))


def test_an_f32_input_of_accums_shape_keeps_its_precision():
    a, b, total = np.ones((2, 1), ml_dtypes.bfloat16), np.ones((1, 3), ml_dtypes.bfloat16), np.full((2, 3), 1000, "f4")
    for text, name in [
        ("G = G + accum", "G"),
        ("D = residual + accum", "residual"),
        ("R: f32[m, n]; D = accum + R", "R"),
    ]:
        same(evtc.gemm(text)(a, b, **{name: total}), total + 1)
    same(evtc.gemm("row = row + max(accum, dim=0)")(a, b, row=total[0].astype("f2")), total[0].astype("f2") + 1)
    assert evtc.gemm("s: f32[1, n]; D = accum * s")(a[:1], b, s=total[:1]).dtype == a.dtype


def test_the_habits_of_cutlass():
    column = np.zeros((len(A), 1), "f4")
    d, accum = evtc.gemm("D = relu(accum); return D, accum")(A, B)
    same(accum, A @ B)
    same(evtc.gemm("D = relu(accum); return accum, D")(A, B, out={"accum": np.empty_like(accum)})[1], d)
    assert evtc.gemm("D = sum(accum, dim=1)")(A, B, out=column) is column
    same(column, (A @ B).astype("f4").sum(1, keepdims=True))


def test_a_check_that_proved_little_is_false():
    verdict = evtc.gemm("D = relu(accum - 1e30)").check(A, B, options={"device": "sim"})
    assert not verdict and verdict.proved_little and verdict.wrong == 0 and "INCONCLUSIVE" in str(verdict)


def test_several_outputs_and_their_types():
    f = evtc.gemm("D = accum; total = sum(accum); positive = accum > 0; Q: e4m3 = accum * 1000")
    d, total, positive, q = f(A.astype(ml_dtypes.bfloat16), B.astype(ml_dtypes.bfloat16))
    same(d, (A @ B).astype(ml_dtypes.bfloat16))
    same(total, np.array((A @ B).sum()))
    same(positive, A @ B > 0)
    same(q, (np.sign(A @ B) * 448).astype(ml_dtypes.float8_e4m3fn))


def test_out_is_written_and_returned():
    wide = np.full((5, 12), -7, "f2")
    d = wide[:, ::2]
    for out in ({"D": d}, d, (d,)):
        d[:] = 0
        assert residual(A, B, alpha=1.5, C=C, out=out) is d
        same(d, EXPECTED.astype("f2"))
    assert (wide[:, 1::2] == -7).all()


@pytest.mark.parametrize(("text", "output"), [("D = accum + C", "D"), ("C = C + accum", "C")])
def test_in_place(text, output):
    c = C.copy()
    evtc.gemm(text)(A, B, C=c, out={output: c})
    same(c, A @ B + C)


def test_a_number_takes_its_declared_type():
    f = evtc.gemm("big: i32; D = cast(accum * 0, i32) + big; E = accum * 0 + real; R = random(seed) + 0 * accum")
    d, e, r = f(A, B, big=2**24 + 1, real=2**24 + 1, seed=7)
    assert (d[0, 0], e[0, 0]) == (2**24 + 1, 2**24)
    assert len(np.unique(r)) == r.size


def test_options_at_creation_and_for_one_call():
    f = evtc.gemm("D = accum", types={"D": np.float16}, dtype="TF32")
    near_one, identity = np.full((2, 2), 1 + 2**-12, "f4"), np.eye(2, dtype="f4")
    assert f(near_one, identity).dtype == np.float16
    same(f(near_one, identity, options={"types": {"D": "float32"}}), np.ones((2, 2), "f4"))
    same(f(near_one, identity, options={"types": {"D": "f32"}, "dtype": None}), near_one)


def test_empty_arrays():
    same(evtc.gemm("D = accum + 1")(A[:, :0], B[:0]), np.ones((5, 6), "f4"))
    assert evtc.gemm("D = accum + 1")(A[:0], B).shape == (0, 6)


class Foreign:
    """Offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_anything_with_dlpack():
    same(residual(Foreign(A), Foreign(B.T.copy().T), alpha=1.5, C=Foreign(C.astype("f8"))), EXPECTED)


def test_methods():
    a, b, inputs = A.astype("f2"), B.astype("f2"), {"alpha": 1.5, "C": C}
    same(residual.reference(a, b, **inputs), EXPECTED)
    assert "__global__" in residual.source(a, b, **inputs, options={"arch": "sm_80"})
    explanation = residual.explain(a, b, **inputs, options={"arch": 80, "tile": "64x64x64", "stages": 2})
    for part in ("A: f16[5, 8]", "by value", "sm_80", "--tile 64x64x64 --stages 2", "workspace"):
        assert part in explanation
    verdict = residual.check(a, b, **inputs, options={"device": "sim"})
    assert verdict and (verdict.count, verdict.wrong) == (C.size, 0) and str(verdict).endswith("ok on sim")
    same(residual(a, b, **inputs, options={"device": "sim"}), EXPECTED)


def overlapping():
    rows = np.zeros((6, 6), "f4")
    return residual(A, B, alpha=1, C=rows[:5], out={"D": rows[1:]})


REFUSALS = {
    "the argument 'C' is missing": lambda: residual(A, B, alpha=1),
    "the argument 'B' is missing": lambda: residual(A, alpha=1, C=C),
    "no input named 'alpa'; did you mean 'alpha'?": lambda: residual(A, B, alpa=1, C=C),
    "no output named 'E'": lambda: residual(A, B, alpha=1, C=C, out={"E": C}),
    "by name": lambda: residual(A, B, C),
    "differ in number": lambda: residual(A[0, 1:], B, alpha=1, C=C),
    "'bias' is declared with the shape (6,)": lambda: evtc.gemm("bias: f32[n]; D = accum + bias")(A, B, bias=C),
    "'C' has rank 9": lambda: residual(A, B, alpha=1, C=C.reshape((1,) * 7 + C.shape)),
    "output 'D' overlaps 'C'": overlapping,
    "'D' is computed with the shape (5, 6)": lambda: residual(A, B, alpha=1, C=C, out={"D": B.copy()}),
    "'D' is an array that cannot be written": lambda: residual(A, B, alpha=1, C=C, out=np.broadcast_to(C, C.shape)),
    "'D' is float64": lambda: residual(A, B, alpha=1, C=C, out=C.astype("f8")),
    "'C' is complex64": lambda: residual(A, B, alpha=1, C=C.astype("c8")),
    "'C' must be an array with DLPack, not list": lambda: residual(A, B, alpha=1, C=[1.0]),
    "'C' is declared f16, but its tensor is f32": lambda: evtc.gemm("C: f16; D = accum + C")(A, B, C=C),
    "'seed' is i64, which cannot hold 0.5": lambda: evtc.gemm("D = accum * random(seed)")(A, B, seed=0.5),
    "'alpha' must be an array with DLPack, not complex": lambda: residual(A, B, alpha=1j, C=C),
    "'alpha' is too large": lambda: residual(A, B, alpha=10**400, C=C),
    "'D' is i4": lambda: evtc.gemm("D: i4 = accum")(A, B),
    "cannot be called 'out'": lambda: evtc.gemm("D = accum + out"),
    "cannot be called 'options'": lambda: evtc.gemm("D = accum + options"),
    "did you mean 'split_k'?": lambda: evtc.gemm("D = accum", splitk=2),
    "'padding' is for evtc.conv": lambda: evtc.gemm("D = accum", padding=1),
    "split_k=0 is wrong": lambda: evtc.gemm("D = accum", split_k=0),
    "dtype='f17' is wrong": lambda: evtc.gemm("D = accum", dtype="f17"),
    "'options' must be a dict": lambda: residual(A, B, alpha=1, C=C, options="fast"),
    "not int": lambda: evtc.gemm(3),
    "<program>:1:5: error": lambda: evtc.gemm("D = rleu(accum)"),
    "'C' is a masked array": lambda: residual(A, B, alpha=1, C=np.ma.masked_less(C, 0)),
    "too large for f32": lambda: residual(A, B, alpha=1, C=np.full(C.shape, 1e300)),
    "'alpha' is f32, which cannot hold 1": lambda: residual(A, B, alpha=1e300, C=C),
    "'alpha' is i64, which cannot hold 1": lambda: residual(A, B, alpha=2**64 + 1, C=C),
    "is the interpreter": lambda: residual.check(A, B, alpha=1, C=C, options={"device": "cpu"}),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_the_cause(message):
    with pytest.raises(evtc.Error, match=re.escape(message)):
        REFUSALS[message]()


def test_operations_can_be_copied_and_shared_by_threads():
    twins = [residual, copy.deepcopy(residual), pickle.loads(pickle.dumps(residual))] * 20
    with ThreadPoolExecutor(4) as threads:
        for result in threads.map(lambda twin: twin(A, B, alpha=1.5, C=C), twins):
            same(result, EXPECTED)


def test_host_arrays_load_neither_pytorch_nor_cuda():
    script = """
import sys, evtc
assert not {"numpy", "torch", "cupy", "jax"} & set(sys.modules)
import numpy
evtc.gemm("D = accum")(numpy.eye(2), numpy.eye(2))
libraries = open("/proc/self/maps").read()
assert "torch" not in sys.modules and "libcuda" not in libraries and "libnvrtc" not in libraries
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_command_is_included():
    assert evtc.__version__ in subprocess.check_output([sys.executable, "-m", "evtc", "--version"], text=True)
