"""The results of docs/recipes.md, against PyTorch's in f32."""

import re
from types import SimpleNamespace

import pytest
from pages import ROOT, run_page

import evtc

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
F = torch.nn.functional
PAGE = ROOT / "docs/recipes.md"
WEIGHTS = dict(re.findall(r"^\| `([\w-]+)`[^|]*\| `(.+)` \|$", PAGE.read_text("utf-8"), re.M))


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, torch.random.fork_rng():
        patch.chdir(tmp_path_factory.mktemp("recipes"))
        torch.manual_seed(0)
        return run_page(PAGE)


@pytest.fixture(scope="module")
def r(names):
    """The page's names, with every float in f32."""
    is_float = lambda value: isinstance(value, torch.Tensor) and value.is_floating_point()  # noqa: E731
    return SimpleNamespace(**{name: value.float() if is_float(value) else value for name, value in names.items()})


def assert_rounded(result, expected, roundings=0):
    """To bf16, with that many roundings on the way, each of a value up to the largest result."""
    scale = expected.abs().max().item()
    torch.testing.assert_close(result, expected, rtol=2**-8, atol=scale * (2**-14 + roundings * 2**-8))


def test_attention(r):
    def rotated(x, weight):
        turned = torch.complex(*F.rms_norm(x, (64,), weight, 1e-6).chunk(2, -1)) * torch.exp(1j * r.angles[:16, None])
        return torch.cat([turned.real, turned.imag], -1)

    q, k, v = (r.x @ r.w_qkv.T).view(16, 8, 64).split([4, 2, 2], 1)
    assert_rounded(r.q, rotated(q, r.q_weight))
    assert_rounded(r.keys, F.pad(rotated(k, r.k_weight), (0, 0, 0, 0, 100, 908)))
    assert_rounded(r.values, F.pad(v, (0, 0, 0, 0, 100, 908)))

    capped = 30 * torch.tanh(torch.einsum("ihd,jhd->hij", r.q, r.k) / 8 / 30)
    assert_rounded(r.scores, (capped + torch.full_like(capped, -torch.inf).triu(1)).softmax(-1))
    assert_rounded(r.residual, r.attended @ r.w_out.T + r.x)
    assert_rounded(r.normed, F.rms_norm(r.residual, (256,), r.norm_weight, 1e-6))


def test_the_mlp(r):
    assert_rounded(r.gated, F.silu(r.x @ r.w_gate.T) * (r.x @ r.w_up.T))
    assert_rounded(r.hidden, F.gelu(F.linear(r.x, r.w_up, r.up_bias)))
    kept = r.dropped != r.x
    assert 0.88 < kept.float().mean() < 0.92
    assert_rounded(r.dropped, F.linear(r.hidden, r.w_down, r.down_bias) * kept / 0.9 + r.x, roundings=1)
    assert_rounded(r.adapted, r.x @ (r.w_up + r.lora_b @ r.lora_a).T, roundings=1)


def test_the_head(r):
    logits = r.x @ r.w_head.T
    assert r.greedy.tolist() == logits.argmax(-1).tolist()
    torch.testing.assert_close(r.losses, F.cross_entropy(logits, r.target, reduction="none"), rtol=1e-5, atol=1e-4)


def test_experts(r):
    top, chosen = (r.x @ r.w_router.T).topk(2)
    assert r.chosen.tolist() == chosen.tolist()
    assert_rounded(r.share, top.softmax(-1))
    gate, up = torch.einsum("tk,tcnk->tcn", r.x, r.gate_up[chosen]).chunk(2, -1)
    expected = torch.einsum("tc,tcw,tcnw->tn", r.share, F.silu(gate) * up, r.down[chosen])
    assert_rounded(r.mixed, expected, roundings=2)
    assert_rounded(r.by_hand, expected, roundings=2)


def test_quantised_products(r, names):
    gptq = evtc.nn.QuantizedLinear({name: names[name] for name in ("qweight", "qzeros", "scales")}, "gptq")
    weight = gptq(torch.eye(256, dtype=torch.bfloat16, device=r.device)).float()
    assert_rounded(r.activated, F.gelu(r.x @ weight))
    fp8 = evtc.nn.QuantizedLinear({"weight": names["w_fp8"], "weight_scale_inv": r.w_steps}, "fp8")
    assert_rounded(r.blockwise, fp8(names["x"]).float(), roundings=1)
    assert_rounded(r.rowwise, r.x_i8.float() @ r.w_i8.float().T * r.x_scale * r.w_scale)


def test_each_formats_weight_is_that_of_its_layer(r):
    generator = torch.Generator().manual_seed(0)

    def integers(dtype, *shape, low=None, high=None):
        limits = torch.iinfo(dtype)
        return torch.randint(low or limits.min, high or limits.max, shape, dtype=dtype, generator=generator)

    n, k, word, byte = 16, 256, torch.int32, torch.uint8
    scales = torch.rand(2, n, generator=generator).bfloat16()
    checkpoints = {
        "gptq_v2": {"qweight": integers(word, k // 8, n), "qzeros": integers(word, 2, n // 8), "scales": scales},
        "awq": {"qweight": integers(word, k, n // 8), "qzeros": integers(word, 2, n // 8), "scales": scales},
        "compressed-tensors": {"weight_packed": integers(word, n, k // 8), "weight_scale": scales.T},
        "mxfp4": {"blocks": integers(byte, n, k // 32, 16), "scales": integers(byte, n, k // 32, low=120, high=130)},
        "nvfp4": {
            "weight": integers(byte, n, k // 2),
            "weight_scale": integers(byte, n, k // 16, high=126).view(torch.float8_e4m3fn),
        },
    }
    assert WEIGHTS.keys() == checkpoints.keys()
    identity = torch.eye(k, dtype=torch.bfloat16)
    for format, tensors in checkpoints.items():
        global_scale = {"weight_scale_2": torch.tensor(1.0)} if format == "nvfp4" else {}
        expected = evtc.nn.QuantizedLinear(tensors | global_scale, format)(identity)
        f = evtc.gemm(WEIGHTS[format].replace("`<br>`", "\n") + "\nD = A @ cast(W, bf16)")
        codes = tensors.pop(next(iter(tensors)))
        assert torch.equal(f(identity, codes, **tensors), expected), format
        assert f.source(identity, codes, **tensors, options={"arch": "sm_90a", "mainloop": "packed"})  # else refused
