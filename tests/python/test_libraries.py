"""CuPy's and JAX's arrays."""

import numpy as np
import pytest

import evtc

A, B, C = (np.random.default_rng(0).integers(-2, 3, shape).astype("f2") for shape in ((600, 64), (64, 48), (600, 48)))
f = evtc.gemm("D = alpha * accum + C; columns = sum(D, dim=0); total = sum(D)")


def require_right(outputs, alpha):
    d = alpha * (A.astype("f4") @ B) + C
    for result, expected in zip(outputs, (d.astype("f2"), d.sum(0), d.sum()), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.fixture
def cupy():
    cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
    if not cupy.cuda.is_available():
        pytest.skip("no GPU for CuPy")
    return cupy


def test_cuda_cupy_on_its_current_stream(cupy):
    delay = cupy.RawKernel(
        'extern "C" __global__ void delay() { for (long long t = clock64(); clock64() - t < 200000000;); }', "delay"
    )
    with cupy.cuda.Stream(non_blocking=True):
        a, b, c = cupy.asarray(A), cupy.asarray(B, order="F"), cupy.asarray(C)
        for alpha in (1, 2, 3):
            late = cupy.zeros_like(c)
            delay((1,), (1,), ())
            late[...] = c
            outputs = f(a, b, alpha=alpha, C=late)
            assert all(isinstance(output, cupy.ndarray) for output in outputs)
            require_right([output.get() for output in outputs], alpha)


def test_cuda_libraries_mix(cupy, torch, cuda):
    outputs = f(torch.tensor(A, device=cuda), cupy.asarray(B), alpha=np.float32(2), C=cupy.asarray(C))
    require_right([output.cpu().numpy() for output in outputs], 2)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_jax(platform):
    jax = pytest.importorskip("jax", reason="JAX is not installed")
    try:
        device = jax.devices(platform)[0]
    except RuntimeError:
        pytest.skip("no GPU for JAX")
    a, b, c = (jax.device_put(array, device) for array in (A, B, C))
    results = {alpha: f(a, b, alpha=alpha, C=c) for alpha in (1, 2)}
    for alpha, outputs in results.items():
        assert all(isinstance(output, jax.Array) and output.device == device for output in outputs)
        require_right([np.asarray(output) for output in outputs], alpha)
    assert not jax.numpy.zeros((), device=device).any() and not jax.numpy.zeros(48, device=device).any()
    with pytest.raises(evtc.Error, match="'D' is an array that cannot be written"):
        f(a, b, alpha=1, C=c, out={"D": c})
