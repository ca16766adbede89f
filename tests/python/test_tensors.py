"""PyTorch's tensors in eager mode, on the host and on a GPU."""

import pytest

import evtc

residual = evtc.gemm("D = relu(accum + alpha) + C")


def same(result, expected):
    assert (result.dtype, result.device, result.shape) == (expected.dtype, expected.device, expected.shape)
    assert result.equal(expected)


def test_repeated_calls_follow_addresses_numbers_and_layouts(torch, integers, place):
    for alpha, offset, is_transposed in [(1, 0, True), (2, 0, True), (3, 1, True), (4, 0, False), (5, 0, True)]:
        a, c = integers(70, 64, on=place), integers(70 * 48 + 1, on=place)[offset:][: 70 * 48].view(70, 48)
        b = integers(48, 64, on=place).T if is_transposed else integers(64, 48, on=place)
        expected, d = torch.relu(a @ b + alpha) + c, torch.empty_like(c)
        same(residual(a, b, alpha=alpha, C=c), expected)
        same(residual(a, b, C=c, alpha=torch.tensor(float(alpha))), expected)
        assert residual(a, b, alpha=alpha, C=c, out={"D": d}) is d
        same(d, expected)


def test_wide_types_several_outputs_and_workspace(torch, integers, place):
    f = evtc.gemm("wide: f32; D: f32 = accum + wide + whole; total = sum(D, dim=0)")
    for _ in range(2):
        a, b = integers(300, 64, on=place), integers(64, 40, on=place)
        whole = integers(300, 1, on=place).long()
        for wide in (integers(40, on=place).double(), integers(40, on=place).float()):
            expected = (a @ b + wide + whole).float()
            d, total = f(a, b, wide=wide, whole=whole)
            same(d, expected)
            same(total, expected.sum(0))


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "int8"])
def test_types_that_numpy_lacks(torch, integers, place, name):
    a, b = integers(32, 64, on=place), integers(48, 64, on=place).T
    result = evtc.gemm("D = accum", types={"D": torch.half})(a.to(getattr(torch, name)), b.to(getattr(torch, name)))
    same(result, a @ b)


def test_a_gradient_is_recorded_even_after_calls_without_one(torch, integers, place):
    layer = torch.nn.Linear(64, 48, device=place, dtype=torch.half)
    layer.weight.data, layer.bias.data = integers(48, 64, on=place), integers(48, on=place)
    x, f = integers(70, 64, on=place), evtc.gemm("D = accum + bias")
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            same(f(x, layer.weight.T, bias=layer.bias), layer(x))
        assert f(x, layer.weight.T, bias=layer.bias).requires_grad


def test_autograd_notices_an_overwritten_tensor(torch, integers, place):
    a, b, c, d = (integers(64, 64, on=place) for _ in range(4))
    for _ in range(2):
        loss = (torch.ones_like(d, requires_grad=True) * d).sum()
        residual(a, b, alpha=0, C=c, out={"D": d})
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_a_lazily_negated_view(torch, integers, place):
    a, b, c = (integers(64, 64, on=place) for _ in range(3))
    same(residual(a, b, alpha=0, C=c), torch.relu(a @ b) + c)
    same(residual(a, b, alpha=0, C=torch._neg_view(c)), torch.relu(a @ b) - c)


def test_refusals_after_a_good_call(torch, integers, place):
    a, b, rows = integers(64, 64, on=place), integers(64, 64, on=place), integers(65, 64, on=place)
    residual(a, b, alpha=0, C=rows[:64], out={"D": torch.empty_like(a)})
    for message, arguments in {
        "output 'D' overlaps 'C'": {"C": rows[:64], "out": {"D": rows[1:]}},
        "output 'D' overlaps 'A'": {"C": rows[:64], "out": {"D": a}},
        "'C' is on meta": {"C": a.to("meta")},
        "'C' is sparse": {"C": a.to_sparse()},
        "'C' is missing": {},
        "no input named 'E'": {"C": a, "E": a},
    }.items():
        with pytest.raises(evtc.Error, match=message):
            residual(a, b, alpha=0, **arguments)


def test_methods(torch, integers, place):
    a, b, c = integers(70, 64, on=place), integers(48, 64, on=place).T, integers(70, 48, on=place)
    same(residual.reference(a, b, alpha=1, C=c), torch.relu(a @ b + 1) + c)
    assert "B: f16[64, 48]" in residual.explain(a, b, alpha=1, C=c)
    if place == "cuda":
        verdict = residual.check(a, b, alpha=torch.ones((), device=place), C=c)
        assert verdict and verdict.device == "cuda", verdict


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions_in_pytorchs_order(torch, integers, place, rank):
    settings = {"stride": 2, "padding": 1, "dilation": (1, 2, 1)[:rank], "groups": 2}
    x, w = (integers(*shape).float().requires_grad_() for shape in ((2, 16, *(6, 7, 5)[:rank]), (32, 8, *[3] * rank)))
    y = getattr(torch.nn.functional, f"conv{rank}d")(x, w, **settings)
    dy = integers(*y.shape).float()
    dx, dw = torch.autograd.grad(y, (x, w), dy)
    for kind, a, b, expected, shape in [
        ("fprop", x, w, y, {}),
        ("dgrad", dy, w, dx, {"input_shape": x.shape}),
        ("wgrad", dy, x, dw, {"filter_shape": w.shape}),
    ]:
        f = evtc.conv("D: f32 = accum + bias + C", kind=kind, channels="first", **settings)
        bias, c = integers(expected.shape[1], on=place), integers(*expected.shape, on=place)
        a, b = a.detach().to(place).half().movedim(1, -1).contiguous().movedim(-1, 1), b.detach().to(place).half()
        for _ in range(2):
            result = f(a, b, bias=bias, C=c, options=shape)
            same(result, expected.detach().to(place) + bias.view(-1, *[1] * rank) + c)
            assert result.movedim(1, -1).is_contiguous()


def test_convolution_with_channels_last_and_uneven_padding(torch, integers):
    x, w = integers(2, 5, 6, 3).float(), integers(4, 2, 3, 3).float()
    padded = torch.nn.functional.pad(x.movedim(-1, 1), (2, 2, 1, 0))
    expected = torch.nn.functional.conv2d(padded, w.movedim(-1, 1).flip(2, 3)).movedim(1, -1)
    same(evtc.conv("D = accum", padding=((1, 0), 2), mode="convolution")(x, w), expected)
    for message, options in {
        "'stride' has 3 values": {"stride": (1, 1, 1)},
        "'input_shape' is for kind='dgrad'": {"input_shape": x.shape},
        "should start with 2 and have 3 channels": {"kind": "dgrad", "input_shape": (2, 5, 6, 4)},
        "'C' must have rank 0, 1 or 4": {"channels": "first"},
    }.items():
        with pytest.raises(evtc.Error, match=message):
            evtc.conv("D = accum + C", **options)(x, w, C=x[0, 0])


ACTIVATIONS = ["relu", "leaky_relu", "elu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh"]
ACTIVATIONS += ["hardswish", "hardsigmoid", "softplus", "mish"]
SPECIAL = [0.0, -0.0, 1e-40, -1e-40, 3, -3, 20, -20, 88, -88, 104, -104, 1e4, -1e4, 3e38, -3e38, "inf", "-inf", "nan"]


def pytorchs(torch, name, x):
    """Through a strided view, since PyTorch's vectorised forms differ from its scalar ones at infinities."""
    forward, doubled = name if name in ACTIVATIONS else name[1:], x.repeat_interleave(2).requires_grad_()
    keywords = {"approximate": "tanh"} if forward == "gelu_tanh" else {}
    y = getattr(torch.nn.functional, forward.removesuffix("_tanh"))(doubled[::2], **keywords)
    return (y.detach() if name in ACTIVATIONS else torch.autograd.grad(y.sum(), doubled)[0][::2]).float()


@pytest.mark.parametrize("name", [*ACTIVATIONS, "drelu", "dgelu", "dgelu_tanh", "dsilu"])
def test_activations_and_gradients_agree_with_pytorch(torch, place, name):
    x = torch.cat([torch.tensor([float(value) for value in SPECIAL]), torch.linspace(-24, 24, 1024 - len(SPECIAL))])
    # f64 has the better digits, but lacks the NaN that f32 gets from an overflow on the way.
    expected = torch.where(pytorchs(torch, name, x).isnan(), torch.nan, pytorchs(torch, name, x.double()))
    zeros = torch.zeros(32, 32, device=place, dtype=torch.half)
    f = evtc.gemm(f"D = {name}({'' if name in ACTIVATIONS else '1.0, '}C - accum)")
    result = f(zeros, zeros, C=x.view(32, 32).to(place)).cpu()
    torch.testing.assert_close(result.flatten(), expected, rtol=2**-19, atol=5e-7, equal_nan=True)
