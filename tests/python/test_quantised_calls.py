"""Packed operands, scales and the narrow types, on arrays and under autograd."""

import numpy as np
import pytest

import evtc

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
from test_ragged_products import require_same  # noqa: E402
from torch_language import matmul  # noqa: E402

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def random_bytes(*shape):
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(1))


def nibbles(data):
    return torch.stack([data & 15, data >> 4], dim=-1).flatten(-2).long()


@evtc.gemm
def int4(A, B, scale):
    return A @ evtc.cast(evtc.transpose((evtc.unpack(B, evtc.u4) - 8) * evtc.repeat(scale, 16, dim=1)), evtc.f32)


def int4_in_pytorch(a, b, scale):
    return a @ ((nibbles(b.view(torch.uint8)) - 8) * scale.repeat_interleave(16, 1)).T


@pytest.mark.parametrize("word", [torch.uint8, torch.int32])
@pytest.mark.parametrize("compiled", [False, True])
def test_packed_weights_give_gradients_to_the_input_and_the_scales(integers, place, word, compiled):
    torch.compiler.reset()
    function = torch.compile(lambda *given: int4(*given), backend="aot_eager", fullgraph=True, dynamic=True)
    for m, k in [(5, 32), (7, 64)]:
        a, scale = (integers(*shape, on=place).float().requires_grad_() for shape in [(m, k), (6, k // 16)])
        given = a, random_bytes(6, k // 2).to(place).view(word), scale
        require_same((function if compiled else int4)(*given), int4_in_pytorch(*given), given)


def test_a_table_gets_a_gradient(integers, place):
    a, table = (integers(*shape, on=place).float().requires_grad_() for shape in [(5, 8), (16,)])
    b = random_bytes(8, 3).to(place)
    require_same(evtc.gemm("D = A @ table[unpack(B, u4)]")(a, b, table=table), a @ table[nibbles(b)], (a, table))


@pytest.mark.parametrize("groups", [None, "rows", "k"])
@pytest.mark.parametrize("spans", [(1, 128), (128, 1), (1, 0), (0, 1)])
def test_scales_are_factors_of_their_operands(integers, place, groups, spans):
    m, n, k, lead = 130, 131, 40, (3,) * (groups == "rows")
    shapes = {"A": (m, k), "B": (*lead, k, n)}
    shapes |= {"scale_a": (-(-m // spans[0]), 3)} if spans[0] else {}
    shapes |= {"scale_b": (*lead, 3, -(-n // spans[1]))} if spans[1] else {}
    given = {name: integers(*shape, on=place).float().requires_grad_() for name, shape in shapes.items()}
    given |= {"offsets": torch.tensor([7, 7, 35], device=place)} if groups else {}
    keywords = {name: value for name, value in given.items() if name not in "AB"}
    function = evtc.gemm(f"D = matmul(A, B, {''.join(f'{name}={name}, ' for name in keywords)}block=16)")
    require_same(function(**given), matmul(given["A"], given["B"], **keywords, block=16), given.values())


def test_gradients_pass_through_a_quantised_activation(integers, place):
    a, b, scale = (integers(*shape, on=place).float() for shape in [(5, 64), (64, 6), (2, 1)])
    function = evtc.gemm("D: f32 = matmul(cast(A, e4m3), B, scale_b=s, block=32)")
    found = function(a.requires_grad_(), b.to(torch.float8_e4m3fn), s=scale.requires_grad_())
    require_same(found, matmul(a, b, scale_b=scale, block=32), (a, scale))


@pytest.mark.parametrize("compiled", [False, True])
def test_pytorchs_microscaling_types_are_read(integers, place, compiled):
    a, data, exponents = integers(5, 64, on=place).bfloat16(), random_bytes(6, 32), random_bytes(2, 6) % 3 + 126
    weights, scales = data.to(place).view(torch.float4_e2m1fn_x2), exponents.to(place).view(torch.float8_e8m0fnu)
    operation = evtc.gemm("D: f32 = A @ cast(B * repeat(s, 32, dim=0), bf16)")

    def function(a, weights, scales):
        return operation(a, weights.T, s=scales)

    function = torch.compile(function, backend="aot_eager", fullgraph=True) if compiled else function
    decoded = (E2M1[nibbles(data)].T * 2.0 ** (exponents.float() - 127).repeat_interleave(32, 0)).to(place)
    found, expected = function(a.requires_grad_(), weights, scales), a.float() @ decoded
    require_same(found, expected, [a])


@pytest.mark.parametrize("how", ["eager", "compiled", "sim"])
def test_an_epilogue_writes_them(integers, how):
    a, b = integers(5, 16).requires_grad_(how != "sim"), integers(16, 64)
    operation = evtc.gemm(
        "x = reshape(accum, (-1, 2, 32)); S: e8m0 = max(abs(x), dim=-1) / 8; Q: e2m1 = x / S[..., None]\n"
        "R: f32 = Q; return Q, S, R",
        **({"device": "sim"} if how == "sim" else {}),
    )
    function = torch.compile(lambda a, b: operation(a, b), backend="aot_eager") if how == "compiled" else operation
    values, scales, rounded = function(a, b)
    assert (values.dtype, scales.dtype) == (torch.float4_e2m1fn_x2, torch.float8_e8m0fnu)
    assert not values.requires_grad and not scales.requires_grad
    peaks = (a @ b).float().view(5, 2, 32).abs().amax(-1)
    assert torch.equal(scales.view(torch.uint8).float() - 127, (peaks / 8).log2().ceil())
    assert torch.equal(E2M1[nibbles(values.view(torch.uint8))], rounded) and rounded.abs().max() == 6


def test_e8m0_in_numpy():
    ml_dtypes = pytest.importorskip("ml_dtypes")
    ones, scale = np.ones((2, 2), np.float32), np.array([0.25, 8], ml_dtypes.float8_e8m0fnu)
    result = evtc.gemm("D: e8m0 = accum * s * 1.1")(ones, ones, s=scale)
    assert result.dtype == scale.dtype and result.astype(np.float32).tolist() == [[1, 32]] * 2


def test_refusals(integers):
    a, pairs = integers(4, 8), random_bytes(8, 8).view(torch.float4_e2m1fn_x2)
    with pytest.raises(evtc.Error, match=r"'B' is float4_e2m1fn_x2, so it needs a dimension of stride 1"):
        evtc.gemm("D = accum")(a, pairs[:, ::2])
    with pytest.raises(evtc.Error, match=r"last extent must be even; its shape is \(4, 3\)"):
        evtc.gemm("D: e2m1 = accum")(a, integers(8, 3))
    with pytest.raises(evtc.Error, match="only PyTorch"):
        evtc.gemm("D: e2m1 = accum")(a.numpy(), a.numpy().T)
    with pytest.raises(evtc.Error, match=r"'D' is u4.*use u8"):
        evtc.gemm("D: u4 = accum")(a, a.T)
    with pytest.raises(evtc.Error, match="'s' is e8m0, which cannot hold a gradient"):
        evtc.gemm("D = accum * s")(a, a.T, s=torch.ones(4).to(torch.float8_e8m0fnu).requires_grad_())
