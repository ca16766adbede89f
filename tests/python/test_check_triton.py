"""A Triton kernel under f.check_kernel: on a GPU, or in Triton's interpreter if TRITON_INTERPRET=1."""

import os

import pytest

import evtc

triton = pytest.importorskip("triton", reason="Triton is not installed")
tl = triton.language
TILE = 32


@triton.jit
def layer_kernel(a, b, bias, d, m, n, k, FAULT: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for step in range(k // STEP if FAULT == "tail of k" else tl.cdiv(k, STEP)):
        depth = step * STEP + tl.arange(0, STEP)
        end = k + STEP if FAULT == "ragged edge" else k
        x = tl.load(a + rows * k + depth[None, :], (rows < m) & (depth[None, :] < end), 0.0)
        w = tl.load(b + depth[:, None] * n + columns, (depth[:, None] < k) & (columns < n), 0.0)
        total = tl.dot(x, w, total)
        if FAULT == "narrower type":
            total = total.to(tl.float16).to(tl.float32)
    if FAULT == "transposed":
        total += tl.load(bias + rows, rows < m).to(tl.float32)
    else:
        total += tl.load(bias + columns, columns < n).to(tl.float32)
    last = m + 1 if FAULT == "past its end" else m
    tl.store(d + rows * n + columns, tl.maximum(total, 0.0), (rows < last) & (columns < n))


@pytest.mark.parametrize("k", [264, 16392])
@pytest.mark.parametrize("fault", ["", "tail of k", "ragged edge", "narrower type", "transposed", "past its end"])
def test_triton_on_cuda(request, torch, fault, k):
    place = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else request.getfixturevalue("cuda")

    def layer(A, B, bias, out):
        grid = tuple(triton.cdiv(extent, TILE) for extent in out.shape)
        layer_kernel[grid](A, B, bias, out, *out.shape, k, fault, TILE, 64)

    torch.manual_seed(0)
    a, b, bias, d = (torch.randn(shape, device=place).half() for shape in ((40, k), (k, 40), (40,), (40, 40)))
    result = evtc.gemm("D = relu(accum + bias)").check_kernel(layer, a, b, bias=bias, out=d)
    assert result.ok == (not fault) and fault in result.report, str(result)
