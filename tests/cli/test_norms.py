"""Norms and their kin, against PyTorch in f64."""

import numpy as np
import pytest
from harness import assert_agrees, few_on_sim, normal, only, zero_operands

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
F = torch.nn.functional


def compare(on_device, cases, x, rtol, atol):
    inputs = {"X": x, "w": normal(x.shape[1:], seed=1), "b": normal(x.shape[1:], seed=2)}
    lines = ["x = X - accum; _ = w + b", *(f"R{number} = {text}" for number, text in enumerate(cases))]
    names = " ".join(f"R{number}" for number in range(len(cases)))
    results = on_device.run("\n".join(lines), zero_operands(*x.shape) | inputs, names)
    for result, expected in zip(results, cases.values(), strict=True):
        assert_agrees(result, expected(*(torch.tensor(value).double() for value in inputs.values())), rtol, atol)


@pytest.mark.parametrize("n", few_on_sim([1, 16, 200, 777, 2048, 9000], 200, 9000))
def test_norms_of_any_width(on_device, n):
    cases = {
        "rms_norm(x)": lambda x, w, b: F.rms_norm(x, [n], eps=1e-6),
        "rms_norm(x, w, eps=0.5)": lambda x, w, b: F.rms_norm(x, [n], w, 0.5),
        "layer_norm(x, w, b)": lambda x, w, b: F.layer_norm(x, [n], w, b),
        "layer_norm(x, bias=b)": lambda x, w, b: F.layer_norm(x, [n], None, b),
        "softmax(x)": lambda x, w, b: x.softmax(-1),
    }
    compare(on_device, cases, normal((5, n)) + 1, rtol=4e-6, atol=4e-6)


@only("sim", "cuda")
@pytest.mark.parametrize(
    ("rows", "n", "team"),
    few_on_sim(
        [(2, 9001, "256, 4"), (3, 70000, "1024, 8"), (300, 33000, "256, 8"), (33, 100000, "512, 8")],
        (2, 9001, "256, 4"),
    ),
)
def test_a_cluster_shares_a_row_that_is_wide_or_one_of_few(evtc, on_device, rows, n, team):
    text = "x = X - accum; P = softmax(x); N = layer_norm(x); L = logsumexp(x, dim=-1); return P, N, L"
    words = ("-e", text, "--gemm", f"{rows}x{n}x0", "--type", "X=f32", "--dtype", "f32", "--fuse", "none")
    assert f"ClusterTeam<{team}," in evtc("emit", *words, "--arch", "sm_90a").out
    on_device("check", *words, "--fill", "gaussian")


def test_variance_does_not_cancel(on_device):
    cases = {
        "var(x, dim=-1)": lambda x, w, b: x.var(-1),
        "var(x, 0, correction=0, keepdim=True)": lambda x, w, b: x.var(0, correction=0, keepdim=True),
        "var(x)": lambda x, w, b: x.var(),
        "var(x[:, :1], dim=1)": lambda x, w, b: torch.full([40], torch.nan),
    }
    compare(on_device, cases, normal((40, 72)) + 1000, rtol=1e-5, atol=0)


def test_their_kin_at_the_edges(on_device):
    edges = np.float32([[0, -0.0, 1e-3, -1, 1, 17, -17, 80, -200, 1e19, -1e19, np.inf, -np.inf, np.nan, 0.5, 2]])
    cases = {
        "square(x)": lambda x, w, b: x.square(),
        "logsigmoid(x)": lambda x, w, b: F.logsigmoid(x),
        "isinf(x)": lambda x, w, b: x.isinf(),
        "isfinite(x)": lambda x, w, b: x.isfinite(),
        "isfinite(cast(x, i32)) & ~isinf(cast(x, i64))": lambda x, w, b: torch.ones_like(x),
        "detach(x)": lambda x, w, b: x,
        "clamp(x, min=w)": lambda x, w, b: x.clamp(min=w),
        "clamp(x, max=1)": lambda x, w, b: x.clamp(max=1),
        "clamp(x, 0)": lambda x, w, b: x.clamp(0),
        "clamp(x, max=-1, min=1)": lambda x, w, b: x.clamp(1, -1),
    }
    compare(on_device, cases, edges, rtol=2e-6, atol=1e-37)
