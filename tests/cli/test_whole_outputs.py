"""The second test, of faults that each element's interval is too wide to show."""

import ml_dtypes
import numpy as np
import pytest
from harness import normal


def exact(a, b):
    return np.float64(a) @ np.float64(b)


def bf16(x):
    return x.astype(ml_dtypes.bfloat16)


def tf32(x):
    return ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def in_steps(a, b, step, total):
    for k in range(0, len(b), step):
        total = (total + np.float32(exact(a[:, k : k + step], b[k : k + step]))).astype(total.dtype)
    return total


def toward_zero(x):
    return (np.float32(x).view(np.uint32) & 0xFFFFE000).view(np.float32)


def judge(evtc, dtype, k, kernel, status, program="D = accum", scale=1):
    a, b = normal((24, k), dtype, seed=1), dtype(normal((k, 32), seed=2) * scale)
    words = [*evtc.bind({"A": a, "B": b}), *evtc.bind({"D": kernel(a, b).astype(dtype)}, "--against")]
    return evtc.json("check", "-e", program, *words, status=status)


@pytest.mark.parametrize(
    ("dtype", "k", "kernel", "cause"),
    [
        (np.float16, 16384, lambda a, b: exact(a, b) * 1.02, "1.02 times"),
        (np.float32, 16384, lambda a, b: exact(a, b) * 1.001, "1.001 times"),
        (np.float16, 4096, lambda a, b: exact(bf16(a), bf16(b)), "both operands to a narrower type, bf16"),
        (np.float16, 4096, lambda a, b: exact(a, bf16(b)), "B to a narrower type, bf16"),
        (np.float32, 4096, lambda a, b: exact(tf32(a), tf32(b)), "both operands to a narrower type, tf32"),
        (np.float16, 8192, lambda a, b: in_steps(a, b, 32, np.float16(0)), "partial sums"),
        (np.float16, 2560, lambda a, b: toward_zero(exact(a, b)), "truncates to f16"),
    ],
)
def test_a_fault_within_every_interval_fails(evtc, dtype, k, kernel, cause):
    report = judge(evtc, dtype, k, kernel, status=1)
    output = report["runs"][0]["outputs"][0]
    found = output["statistics"]
    assert output["wrong"] == 0
    assert found["error"] > found["error_limit"] or abs(found["bias"]) > found["bias_limit"]
    assert cause in report["failure"]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("program", "epilogue"),
    [
        ("D = accum", lambda z: z),
        ("D = where(accum > 0, accum, -1e4)", lambda z: np.where(z > 0, z, -1e4)),
        ("D = floor(64 * accum)", lambda z: np.floor(64 * z)),
        ("Z: f16 = accum; D = exp(Z)", lambda z: np.exp(np.float64(np.float16(z)))),
        ("D = accum / sum(abs(accum), dim=-1, keepdim=True)", lambda z: z / abs(z).sum(-1, keepdims=True)),
    ],
)
def test_a_careful_kernel_passes(evtc, dtype, program, epilogue):
    def kernel(a, b):
        return epilogue(in_steps(a, b, 8, np.float32(0)))

    report = judge(evtc, dtype, 1024, kernel, status=0, program=program, scale=1 / 32)
    assert report["runs"][0]["outputs"][0]["statistics"]["error"] < 1


def test_a_tolerance_replaces_it(evtc):
    a, b = normal((8, 16384), np.float16), normal((16384, 8), np.float16, seed=1)
    words = [*evtc.bind({"A": a, "B": b}), *evtc.bind({"D": np.float16(exact(a, b) * 1.02)}, "--against")]
    report = evtc.json("check", "-e", "D = accum", *words, "--rtol", "0.03")
    assert report["runs"][0]["outputs"][0]["statistics"] is None
