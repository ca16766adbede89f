"""Calls under PyTorch's autograd."""

import json
import math
import re

import pytest

import evtc

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
import torch_language as language  # noqa: E402

SPECIAL = [-math.inf, -200, -20, -3, -1, -0.5, -0.0, 0, 0.5, 1, 3, 20, 21, 200, math.inf, math.nan]
layer = evtc.gemm("D = gelu(accum + bias)")
block = evtc.conv("D = relu(accum + bias + C); pooled = mean(D, dim=(1, 2))", stride=2, padding=1, channels="first")


def leaf(*shape, dtype=torch.float32, on="cpu"):
    generator = torch.Generator().manual_seed(sum(shape) + len(shape))
    return torch.randn(shape, generator=generator).to(on, dtype).requires_grad_()


def weighted(outputs):
    outputs = outputs if isinstance(outputs, tuple | list) else [outputs]
    return sum((out.float() * leaf(*out.shape, dtype=torch.bfloat16, on=out.device).detach()).sum() for out in outputs)


def gradients(outputs, *leaves):
    return torch.autograd.grad(weighted(outputs), leaves)


def saved_by(function):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor):
        return function(), saved


def sections(explanation):
    return dict(re.findall(r"==== (.*)\n((?:(?!====).*\n)*)", explanation))


def assert_near(found, exact, roundings):
    """Within so many roundings to its own type of the largest element."""
    bound = roundings * torch.finfo(found.dtype).eps / 2 * exact.abs().max().item()
    torch.testing.assert_close(found.double().cpu(), exact.double().cpu(), rtol=0, atol=bound)


def test_ties_and_special_values_follow_pytorch():
    unary = f"{language.UNARY.removesuffix(' isnan')} relu leaky_relu elu gelu gelu_tanh silu hardswish hardsigmoid"
    expressions = [f"{name}(X)" for name in (*unary.split(), "softplus", "mish")]
    expressions += ["X * Y", "X / Y", "X ** Y", "X ** 2", "X ** 0", "X ** 2.5", "maximum(X, Y)", "minimum(X, Y)"]
    expressions += ["clamp(X, -1.0, 3.0)", "where(X > 0, log(X), Y)", "logsumexp(stack((X, Y)), dim=0)"]
    expressions += [f"{name}(stack((X, Y, X)), dim=0)" for name in ("max", "min", "softmax", "log_softmax")]
    x, y = (grid.clone() for grid in torch.meshgrid(*[torch.tensor(SPECIAL)] * 2, indexing="ij"))
    zeros = {"A": torch.zeros(len(x), 1), "B": torch.zeros(1, len(x))}
    for expression in expressions:
        leaves = {name: value.requires_grad_() for name, value in {"X": x, "Y": y}.items() if name in expression}
        found = evtc.gemm(f"D = {expression}; E = accum")(**zeros, **leaves)[0]
        expected = language.run([f"D = {expression}"], zeros | leaves)["D"]
        label = f"{expression}: "
        torch.testing.assert_close(
            *(gradients(result, *leaves.values()) for result in (found, expected)), equal_nan=True, msg=label.__add__
        )


# What each keeps beside A and B, for bf16 operands: names of inputs and outputs, or the types of new tensors.
@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("D = accum + bias + C", {}, ""),
        ("D = relu(accum + bias + C)", {}, "D"),
        ("D = tanh(accum + bias)", {}, "D"),
        ("D = softmax(accum)", {}, "D"),
        ("D = accum * (random(seed) < 0.5) + C", {}, ""),
        ("D = relu(accum + bias) + C", {}, "bool"),
        ("D = gelu(accum + bias)", {}, "bfloat16"),
        ("D = gelu(accum + bias)", {"math": "precise"}, "bias float32"),
        ("Z: bf16 = accum + bias; D = gelu(Z); return D, Z", {"math": "precise"}, "Z"),
        ("gate, up = chunk(accum + bias, 2); D = silu(gate) * up", {}, "bfloat16"),
        ("H = accum + bias; D = gelu(H); Z = permute(reshape(H, (8, 3, 8)), (1, 0, 2))", {}, "Z"),
        ("H: bf16 = accum + bias; D = gelu(H); Z = transpose(H)", {"math": "precise"}, "Z"),
        ("H = accum + bias; D = gelu(H); Z = relu(H) + C", {}, "bfloat16"),
        ("Z: bf16 = accum + C; D = layer_norm(Z); return D, Z", {}, "Z float32 bfloat16"),
        ("D = accum * C", {}, "C bfloat16"),
        ("D = logsumexp(accum, dim=-1)", {}, "D float32"),
    ],
)
def test_it_keeps_only_what_the_gradient_reads(text, options, expected):
    bf16 = torch.bfloat16
    inputs = {"bias": leaf(24, dtype=bf16), "C": leaf(8, 24, dtype=bf16), "seed": 3}
    inputs = {"A": leaf(8, 16, dtype=bf16), "B": leaf(16, 24, dtype=bf16)} | {k: inputs[k] for k in inputs if k in text}
    outputs, saved = saved_by(lambda: evtc.gemm(text, **options)(**inputs))
    known = inputs | dict(zip("DZ", outputs if isinstance(outputs, tuple) else [outputs], strict=False))
    names = {value.data_ptr(): name for name, value in known.items() if name != "seed"}
    kept = [names.get(tensor.data_ptr(), str(tensor.dtype).removeprefix("torch.")) for tensor in saved]
    assert sorted(kept) == sorted(["A", "B", *expected.split()])


@pytest.mark.parametrize("seeded", [1, 2])
def test_a_permuted_output_is_read_back_in_order(seeded):
    """The permutation is not its own inverse, and lies between reshapes."""
    f = evtc.gemm("D = sin(accum); Z = reshape(permute(reshape(accum, (size(0), 3, -1)), (1, 2, 0)), (-1,))")
    for rows, columns in [(3, 9), (8, 24)]:
        a, b = leaf(rows, 16), leaf(16, columns)
        outputs, saved = saved_by(lambda a=a, b=b: f(a, b))
        assert {x.data_ptr() for x in saved} == {x.data_ptr() for x in (a, b, outputs[1])}
        expected = (a @ b).sin(), a @ b
        totals = (sum(each.square().sum() for each in both[:seeded]) for both in (outputs, expected))
        assert_near(*(torch.autograd.grad(total, a)[0] for total in totals), 256)


def test_it_computes_only_the_gradients_that_are_needed():
    f, a, b, bias = evtc.gemm("D = accum + bias"), leaf(8, 16), leaf(16, 24), leaf(24)
    for wanted, steps, kept in [(a, ["the gradient of A"], [b]), (b, ["the gradient of B"], [a]), (bias, None, [])]:
        given = {name: x if x is wanted else x.detach() for name, x in {"A": a, "B": b, "bias": bias}.items()}
        assert list(sections(f.explain_gradient(**given)))[1:] == (steps or ["the epilogue's gradient"])
        assert [x.data_ptr() for x in saved_by(lambda given=given: f(**given))[1]] == [x.data_ptr() for x in kept]


def test_outputs_without_a_gradient_take_no_part():
    a, b, c = leaf(8, 16), leaf(16, 24), leaf(8, 24)
    d, unused, place, plain = evtc.gemm("D = 2 * accum; E = sqrt(accum + C); P = argmax(accum); Q = x + 1")(
        a, b, C=c, x=1
    )
    assert unused.isnan().any() and not place.requires_grad and not plain.requires_grad
    d.sum().backward()
    assert c.grad is None
    torch.testing.assert_close(a.grad, 2 * b.sum(1).expand(8, 16))


@pytest.mark.parametrize("flat", ["floor(X)", "X[:0]", "X[:, :1] + X[:, :0]"])
def test_a_zero_gradient_reaches_either_output_alone(flat):
    lines = ["X = sin(accum * C)", f"D = {flat}", "X = X * cos(accum)", f"E = {flat}"]
    inputs = {"A": leaf(4, 8), "B": leaf(8, 6), "C": leaf(4, 6)}
    for place in range(2):
        found = gradients(evtc.gemm("\n".join(lines))(**inputs)[place], *inputs.values())
        assert not any(gradient.any() for gradient in found)


def test_rounding_what_is_kept_moves_no_value_across_a_kink():
    a, b, bias = torch.ones(1, 1).bfloat16(), torch.tensor([[-3.0, 3.0]]).bfloat16(), torch.tensor([1e-3, -1e-3])
    for text, expected in [("hardswish(accum + bias)", [-0.5, 1.5]), ("clamp(accum - bias, -3, 3)", [0.0, 0.0])]:
        (found,) = torch.autograd.grad(evtc.gemm(f"D = {text}")(a, b, bias=bias.requires_grad_()).sum(), bias)
        assert found.tolist() == pytest.approx(expected, abs=2**-8), text


@pytest.fixture(params=["cpu", "sim", "cuda"])
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else request.param


# Each gradient is within a few roundings: of what is kept, of accum's gradient, and of itself.
@pytest.mark.parametrize(
    ("dtype", "text"),
    [
        ("bfloat16", "D = gelu(accum + bias) * (random(seed) < 0.8) + C"),
        ("bfloat16", "gate, up = chunk(alpha * accum + bias, 2); D = silu(gate) * up"),
        ("float16", "D = relu(accum + bias + C)"),
    ],
    ids=["dropout", "swiglu", "relu"],
)
def test_layers_in_16_bits(device, dtype, text):
    settings = {"dtype": getattr(torch, dtype), "on": "cuda" if device == "cuda" else "cpu"}
    inputs = {"bias": leaf(144, **settings), "C": leaf(2, 70, 144, **settings), "alpha": leaf(on=settings["on"])}
    weight = (leaf(144, 64, **settings) / 8).detach().requires_grad_()
    inputs = {"A": leaf(2, 70, 64, **settings), "B": weight.T} | {k: inputs[k] for k in inputs if k in text}
    seed = {"seed": 7} if "seed" in text else {}
    f = evtc.gemm(text, device=device)
    found = gradients(f(**inputs, **seed), *inputs.values())
    wide = {name: value.detach().cpu().double().requires_grad_() for name, value in inputs.items()}
    expected = gradients(language.run(text.split("; "), wide | seed)["D"], *wide.values())
    for (name, value), gradient, exact in zip(inputs.items(), found, expected, strict=True):
        assert (gradient.dtype, gradient.stride()) == (value.dtype, value.stride()), name
        if name == "alpha":  # an f32 sum of many rounded terms, whose errors mostly cancel
            assert gradient.item() == pytest.approx(exact.item(), abs=4 * 2**-8 * inputs["A"].shape[1] * 2**0.5)
        else:
            assert_near(gradient, exact, roundings=3)


@pytest.mark.parametrize("groups", [1, 2])
def test_a_convolution_with_channels_first(place, groups):
    half = {"dtype": torch.half, "on": place}
    leaves = (
        leaf(3, 16, 10, 9, **half),
        leaf(32, 16 // groups, 3, 3, **half),
        leaf(32, **half),
        leaf(3, 32, 5, 5, **half),
    )
    x, w, bias, c = leaves
    found = gradients(block(x, w, bias=bias, C=c, options={"groups": groups}), *leaves)
    x, w, bias, c = wide = [value.detach().cpu().double().requires_grad_() for value in leaves]
    d = (torch.nn.functional.conv2d(x, w, bias, stride=2, padding=1, groups=groups) + c).relu()
    for gradient, exact in zip(found, gradients((d, d.mean((2, 3))), *wide), strict=True):
        assert gradient.dtype == torch.half
        assert_near(gradient, exact, roundings=3)


@pytest.mark.parametrize(
    ("text", "options", "types"),
    [
        ("D = tanh(accum * scale)", {"dtype": "tf32"}, "float32 float32 float32"),
        ("D = tanh(accum * scale)", {"types": {"accum": "f16", "D": "f32"}}, "float16 float16 bfloat16"),
        ("D = tanh(accum * scale)", {}, "float8_e4m3fn float8_e5m2 float32"),
        ("D = tanh(accum * scale)", {"dtype": "f32", "types": {"scale": "f32"}}, "float64 float64 float64"),
        ("B: bf16 = B * scale; D = tanh(accum)", {}, "bfloat16 int8 float32"),
        ("A: bf16 = A; B: bf16 = B; D = tanh(accum * scale)", {}, "float32 float32 float16"),
    ],
)
def test_each_gradient_has_its_tensors_type(text, options, types):
    exact = [(leaf(*shape).detach() * 2).round().double() for shape in [(6, 8), (8, 10)]] + [torch.full((10,), 1 / 16)]
    given = [value.to(getattr(torch, name)) for value, name in zip(exact, types.split(), strict=True)]
    places = [place for place, value in enumerate(given) if value.is_floating_point()]
    for place in places:
        given[place], exact[place] = given[place].clone().requires_grad_(), exact[place].double().requires_grad_()
    found = gradients(evtc.gemm(text, **options)(*given[:2], scale=given[2]), *(given[place] for place in places))
    expected = gradients((exact[0] @ exact[1] * exact[2]).tanh(), *(exact[place] for place in places))
    for place, gradient, wanted in zip(places, found, expected, strict=True):
        assert gradient.dtype == given[place].dtype
        coarsest = max(torch.finfo(gradient.dtype).eps, 2**-7)  # some products are of bf16
        torch.testing.assert_close(gradient.double(), wanted, rtol=0, atol=coarsest * wanted.abs().max().item())


def test_views_that_cancel_keep_the_type():
    a, b = leaf(4, 8, dtype=torch.half), leaf(8, 6, dtype=torch.half)
    found = gradients(evtc.gemm("D = reshape(reshape(accum, (-1,)), (size(0), -1))")(a, b), a, b)
    torch.testing.assert_close(found, gradients(evtc.gemm("D = accum")(a, b), a, b), rtol=0, atol=0)


def test_casts_pass_the_gradient_unrounded():
    a, b = leaf(4, 8), leaf(8, 6)
    found = gradients(evtc.gemm("Z: bf16 = accum; D = 2 * cast(Z, e4m3)")(a, b), a, b)
    torch.testing.assert_close(found, gradients(2 * a @ b, a, b))


def test_awkward_names_and_shapes():
    a, b, c, one = leaf(4, 8), leaf(8, 6), leaf(4, 6), leaf(1)
    f = evtc.gemm("d_out: f32[n]; out = sin(accum * d_out); C = exp(C * out) * saved_A; D = C; return out, C, D")
    found = f(a, b, C=c, d_out=one, saved_A=2)
    out = (a @ b * one).sin()
    expected = out, (c * out).exp() * 2, (c * out).exp() * 2
    torch.testing.assert_close(gradients(found, a, b, c, one), gradients(expected, a, b, c, one))
    for m, n, k in [(0, 6, 8), (4, 0, 8), (4, 6, 0)]:
        a, b, bias = leaves = leaf(m, k), leaf(k, n), leaf(n)
        expected = torch.nn.functional.gelu(a @ b + bias)
        torch.testing.assert_close(gradients(layer(a, b, bias=bias), *leaves), gradients(expected, *leaves))


def test_the_epilogues_gradient_reads_its_tensors_in_one_kernel():
    bf16 = torch.bfloat16
    a, b, bias = leaf(512, 64, dtype=bf16), leaf(64, 512, dtype=bf16), leaf(512, dtype=bf16)
    explanation = sections(layer.explain_gradient(a.detach(), b.detach(), bias=bias))["the epilogue's gradient"]
    assert re.findall(r"evt_\w+: (.*)", explanation) == ["the epilogue alone, since k is 0", "computes d_bias"]
    moved = float(re.search(r"bytes moved +([\d.]+) MiB", explanation)[1])
    assert 1 <= moved < 1.05  # two tensors of half a MiB, and the tiles' sums


def test_programs_serve_all_sizes():
    f = evtc.gemm("even, odd = deinterleave(accum[1:] + bias); D = mean(reshape(even * odd, (-1, 2)), dim=0)")
    for rows in (5, 9, 33):
        gradients(f(leaf(rows, 8), b := leaf(8, 12 + 4 * rows), bias=leaf(12 + 4 * rows)), b)
    assert len({step.operation for kind in f._derivatives.values() for step in kind._backwards[True,].steps}) == 3


def test_what_is_not_supported_is_refused():
    a, b, bias, integers = leaf(8, 8), leaf(8, 8), leaf(8), torch.ones(8, 8, dtype=torch.int8)
    image, plain = leaf(1, 4, 4, 4), evtc.gemm("D = accum + bias")

    def with_tangent():
        with torch.autograd.forward_ad.dual_level():
            plain(torch.autograd.forward_ad.make_dual(a.detach(), b.detach()), b.detach(), bias=1.0)

    for cause, call in [
        ("'bias' requires a gradient, which a call with 'out'", lambda: plain(a, b, bias=bias, out=torch.empty(8, 8))),
        ("'D' requires a gradient", lambda: plain(a.detach(), b.detach(), bias=1.0, out=a * 1)),
        ("gradients of gradients", lambda: torch.autograd.grad(plain(a, b, bias=bias).sum(), a, create_graph=True)),
        ("only fprop", lambda: evtc.conv("D = accum", kind="wgrad")(image, image)),
        ("only fprop", lambda: evtc.conv("D = accum", kind="dgrad")(image, leaf(4, 1, 1, 4))),
        ("a product of integers", lambda: plain(integers, integers, bias=bias)),
        ("a product of integers", lambda: evtc.gemm("A: i8 = A; D = accum")(a, integers)),
        ("'A' must be a PyTorch tensor", lambda: plain(a.detach().numpy(), b, bias=1.0)),
        ("'A' has a tangent", with_tangent),
        ("not under torch.func", lambda: torch.func.grad(lambda a: plain(a, b, bias=1.0).sum())(a)),
        ("no argument requires a gradient", lambda: plain.explain_gradient(integers, integers, bias=1.0)),
        ("'bias' is missing", lambda: plain(a, b)),
    ]:
        with pytest.raises(evtc.Error, match=cause):
            call()


def test_a_kept_output_must_not_change():
    d = evtc.gemm("D = relu(accum)")(leaf(4, 8), leaf(8, 6))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        d.mul_(2).sum().backward()


@pytest.mark.parametrize(
    ("text", "options", "shapes"),
    [
        ("D = gelu(accum + alpha) * C; P = argmax(accum)", {}, [(12, 16), (16, 24), (24,)]),
        ("D = silu(alpha * accum + C)", {"kind": "fprop", "channels": "first"}, [(2, 8, 7, 6), (16, 8, 3, 3), (16,)]),
    ],
    ids=["gemm", "conv"],
)
def test_opcheck(place, text, options, shapes):
    import evtc.torch_op  # noqa: F401

    tensors = [leaf(*shape, on=place) for shape in shapes]
    torch.library.opcheck(torch.ops.evtc.run.default, (json.dumps([text, options]), "A B C alpha", tensors, [1.5]))


def test_fullgraph_with_the_default_backend(place):
    def model(x, w, bias):
        return layer(x, w.T, bias=bias)

    torch.compiler.reset()
    leaves = leaf(40, 64, on=place), leaf(48, 64, on=place), leaf(48, on=place)
    found = gradients(torch.compile(model, fullgraph=True)(*leaves), *leaves)
    torch.testing.assert_close(found, gradients(model(*leaves), *leaves), rtol=0, atol=0)


def test_one_graph_serves_all_batch_sizes():
    swiglu = evtc.gemm("gate, up = chunk(accum, 2); D = silu(gate) * up * scale * (random(seed)[..., ::2] < 0.5)")

    def model(x, w, bias, c, a, b):
        return *block(x, w, bias=bias, C=c), swiglu(a, b.T, scale=0.5, seed=3)

    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for more in (0, 1, 9):
        leaves = leaf(2 + more, 8, 9, 12), leaf(16, 8, 3, 3), leaf(16), leaf(2 + more, 16, 5, 6)
        leaves += leaf(7 + more, 20 + more, 24), leaf(40 + 2 * more, 24)
        with torch.compiler.set_stance("fail_on_recompile" if more else "default"):
            found = gradients(compiled(*leaves), *leaves)
        torch.testing.assert_close(found, gradients(model(*leaves), *leaves), rtol=0, atol=0)


def test_a_cuda_graph_replays_forward_and_backward(cuda):
    half = {"dtype": torch.half, "on": cuda}
    x, w, bias = leaves = leaf(200, 64, **half), leaf(96, 64, **half), leaf(96, **half)
    seed = leaf(200, 96, **half).detach()

    def step():
        return torch.autograd.grad(layer(x, w.T, bias=bias), leaves, seed)

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        replayed = step()
    x.detach().mul_(-0.5)
    graph.replay()
    torch.testing.assert_close(replayed, step(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((8,), (8, 6)),
        ((5, 8), (8,)),
        ((8,), (8,)),
        ((8,), (3, 8, 6)),
        ((2, 3, 5, 8), (8,)),
        ((2, 3, 5, 8), (8, 6)),
        ((2, 3, 5, 8), (1, 8, 6)),
        ((2, 1, 5, 8), (3, 8, 6)),
        ((5, 8), (2, 3, 8, 6)),
    ],
)
def test_operands_of_any_rank_have_matmuls_gradients(torch, integers, place, a, b):
    leaves = [integers(*shape, on=place).float().requires_grad_() for shape in (a, b)]
    expected = (leaves[0] @ leaves[1] + 0.5).relu()
    result, weights = (
        evtc.gemm("D = relu(accum + 0.5)")(*leaves),
        integers(*expected.shape, 1, on=place)[..., 0].float(),
    )
    assert torch.equal(result, expected)
    pairs = zip(*(torch.autograd.grad(each, leaves, weights) for each in (result, expected)), strict=True)
    assert all(torch.equal(ours, theirs) for ours, theirs in pairs)
