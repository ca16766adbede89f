"""evtc.nn.experts against a loop over the experts, in f64."""

import pytest

import evtc

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
F = torch.nn.functional

GPT_OSS = {"activation": "gpt_oss", "limit": 1.0, "interleaved": True, "transposed": True}
SETTINGS = [
    ({}, False),
    ({"activation": "gelu", "transposed": True}, False),
    ({"activation": "gelu_tanh", "interleaved": True}, True),
    ({"activation": "relu", "limit": 0.5}, False),
    (GPT_OSS, True),
    ({"activation": "gpt_oss", "alpha": 0.5}, False),
]
GATES = {"silu": F.silu, "gelu": F.gelu, "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"), "relu": F.relu}


def by_loop(hidden, gate_up, down, indices, weights, gate_up_bias=None, down_bias=None, **settings):
    gate_up, down = (each.double() if settings.get("transposed") else each.double().mT for each in (gate_up, down))
    activation, limit = settings.get("activation", "silu"), settings.get("limit", torch.inf)
    total, rounded = 0, settings.get("rounded", torch.Tensor.double)
    for expert in range(len(down)):
        both = rounded(hidden) @ gate_up[expert] + (0 if gate_up_bias is None else gate_up_bias[expert])
        gate, up = (both[..., ::2], both[..., 1::2]) if settings.get("interleaved") else both.chunk(2, -1)
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
        if activation == "gpt_oss":
            value = gate * (settings.get("alpha", 1.702) * gate).sigmoid() * (up + 1)
        else:
            value = GATES[activation](gate) * up
        result = rounded(value) @ down[expert] + (0 if down_bias is None else down_bias[expert])
        total = total + result * torch.where(indices == expert, weights, 0).sum(-1, keepdim=True)
    return total


def layer(tokens=(11,), place="cpu", dtype=torch.float, biased=False, transposed=False, count=5, size=16, width=8):
    """Expert 1 is never chosen, and a token may choose one twice."""
    generator = torch.Generator().manual_seed(0)

    def draw(*shape, scale=1.0, dtype=dtype):
        return (torch.randn(shape, generator=generator) * scale).to(place, dtype).requires_grad_()

    order = -1 if transposed else 1
    indices = torch.randint(count, (*tokens, 3), generator=generator)
    return {
        "hidden": draw(*tokens, size),
        "gate_up": draw(count, *(2 * width, size)[::order], scale=size**-0.5),
        "down": draw(count, *(size, width)[::order], scale=width**-0.5),
        "indices": indices.where(indices != 1, 0).to(place),
        "weights": draw(*tokens, 3, scale=0.5, dtype=torch.float),
    } | ({"gate_up_bias": draw(count, 2 * width), "down_bias": draw(count, size)} if biased else {})


def with_gradients(result, tensors):
    leaves = {name: tensor for name, tensor in tensors.items() if tensor.requires_grad}
    seed = (torch.arange(result.numel(), device=result.device) % 5 - 2).view(result.shape).to(result.dtype)
    gradients = torch.autograd.grad(result, list(leaves.values()), seed)
    return {"result": result, **dict(zip(leaves, gradients, strict=True))}


def require_agreement(tensors, settings, compute=None, tolerance=1e-5, **options):
    found = with_gradients((compute or evtc.nn.experts)(**tensors, **settings, **options), tensors)
    for name, expected in with_gradients(by_loop(**tensors, **settings), tensors).items():
        bound = tolerance * max([1.0, *expected.abs().flatten().tolist()])
        torch.testing.assert_close(found[name].double(), expected.double(), rtol=0, atol=bound, msg=f"{name}: ".__add__)
    return found


@pytest.mark.parametrize(("settings", "biased"), SETTINGS)
def test_results_and_gradients(place, settings, biased):
    tensors = layer((2, 7), place, biased=biased, transposed=settings.get("transposed"))
    found = require_agreement(tensors, settings)
    for name in ("gate_up", "down"):
        assert found[name].is_contiguous() and not found[name][1].any()
    with torch.no_grad():
        assert evtc.nn.experts(**tensors, **settings).equal(found["result"])


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.half, 2**-9), (torch.bfloat16, 2**-6)])
def test_16_bit_layers(place, dtype, tolerance):
    tensors = layer((150,), place, dtype, biased=True, size=64, width=32)
    assert require_agreement(tensors, {}, tolerance=tolerance)["result"].dtype == dtype


@pytest.mark.parametrize(("tokens", "chosen", "count"), [(1, 8, 256), (33, 3, 1), (128, 8, 5), (1025, 1, 7)])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_choices_are_sorted_stably_whether_few_or_many(place, dtype, tokens, chosen, count):
    indices = torch.randint(-2, count + 2, (chosen, tokens), generator=torch.Generator().manual_seed(0)).T.to(dtype)
    indices[-1, -1] = 2**32 if dtype == torch.int64 else 2**31 - 1
    keys = [expert if 0 <= expert < count else count for expert in indices.flatten().tolist()]
    choices = sorted(range(len(keys)), key=keys.__getitem__)
    routing = evtc.nn._routing.route(indices.to(place), count)
    assert routing.ends.tolist() == [sum(key <= expert for key in keys) for expert in range(count)]
    assert routing.choices.tolist() == choices
    assert routing.tokens.tolist() == [choice // chosen for choice in choices]
    assert routing.rows.flatten()[choices].tolist() == list(range(len(keys)))


def test_the_kernels_on_the_simulator():
    tensors = layer((50,), dtype=torch.half, biased=True, transposed=True, size=64, width=32)
    tensors["indices"][::7, 1] = -1
    require_agreement(tensors, GPT_OSS | {"limit": 100.0}, tolerance=2**-9, options={"device": "sim"})


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_experts_that_do_not_exist_add_nothing(place, dtype):
    tensors = layer(place=place, biased=True, transposed=True)
    indices = tensors["indices"] = tensors["indices"].to(dtype)
    indices[2] = torch.tensor([-1, 5, torch.iinfo(dtype).min])
    indices[4, 1], indices[9, 0] = 2**32 if dtype == torch.int64 else 6, -6
    tensors["weights"].detach()[4, 1] = torch.nan
    found = require_agreement(tensors, GPT_OSS)
    assert not any(found[name][2].any() for name in ("result", "hidden", "weights"))
    tensors["hidden"].detach()[2] = torch.nan
    torch.testing.assert_close(with_gradients(evtc.nn.experts(**tensors, **GPT_OSS), tensors), found, rtol=0, atol=0)


@pytest.mark.parametrize("tokens", [(0,), (2, 0), (1,), ()])
def test_few_tokens_or_none(place, tokens):
    require_agreement(layer(tokens, place, biased=True), {})


@pytest.mark.parametrize("name", ["hidden", "gate_up", "down", "weights", "gate_up_bias", "down_bias"])
def test_one_gradient_alone(name):
    tensors = layer(biased=True)
    require_agreement({key: tensor if key == name else tensor.detach() for key, tensor in tensors.items()}, {})


def test_only_the_pre_activation_and_the_routing_are_kept():
    tensors, kept = layer(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor), lambda _: None):
        evtc.nn.experts(**tensors)
    given = {tensor.data_ptr() for tensor in tensors.values()}
    new = [tensor for tensor in kept if tensor.data_ptr() not in given]
    assert [tensor.shape for tensor in new if tensor.is_floating_point()] == [(33, 16)]
    assert max(tensor.numel() for tensor in new if not tensor.is_floating_point()) == 33


def test_the_host_reads_no_values():
    tensors = layer(place="meta", biased=True)  # which has none to read
    found = with_gradients(evtc.nn.experts(**tensors), tensors)
    assert all(found[name].shape == tensors[name].shape for name in found if name != "result")


@pytest.mark.parametrize(("settings", "biased"), [SETTINGS[0], SETTINGS[4]])
def test_one_graph_serves_any_number_of_tokens(place, settings, biased):
    from torch._dynamo.testing import CompileCounterWithBackend

    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(evtc.nn.experts, backend=counter, fullgraph=True)
    for count in (7, 12):
        tensors = layer((count,), place, biased=biased, transposed=settings.get("transposed"))
        for name in ("hidden", "indices", "weights"):
            torch._dynamo.mark_dynamic(tensors[name], 0)
        require_agreement(tensors, settings, compiled)
    assert counter.frame_count == 1


def test_autocast_casts_the_input_and_the_matrices(place):
    tensors = layer(place=place, biased=True)
    with torch.autocast(place, torch.bfloat16):
        found = with_gradients(evtc.nn.experts(**tensors), tensors)
    cast = tensors | {name: tensors[name].bfloat16() for name in ("hidden", "gate_up", "down")}
    torch.testing.assert_close(found, with_gradients(evtc.nn.experts(**cast), tensors), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("hidden", lambda x: x[:, 1:], r"'hidden' has the shape \(11, 15\), but must have \(11, 16\)"),
        ("hidden", lambda x: x.double(), "'hidden' is torch.float64"),
        ("gate_up", lambda x: x[:, 1:], r"'gate_up' has the shape \(5, 15, 16\), but must have \(5, 16, 16\)"),
        ("gate_up", lambda x: x.half(), "'gate_up' is torch.float16, but 'hidden' is torch.float32"),
        ("down", lambda x: x[0], "'down' must have a matrix for each"),
        ("down", lambda x: x.to("meta"), "'down' is on meta"),
        ("indices", lambda x: x.float(), "'indices' is torch.float32"),
        ("indices", lambda x: x[1:], r"'indices' has the shape \(10, 3\)"),
        ("indices", lambda x: x[:, :0], "'indices' must end in each token's choices"),
        ("weights", lambda x: x.tolist(), "'weights' must be a PyTorch tensor, not list"),
        ("down_bias", lambda x: x[0], r"'down_bias' has the shape \(16,\), but must have \(5, 16\)"),
        ("activation", lambda _: "swish", "there is no activation 'swish'"),
    ],
)
def test_bad_arguments_are_refused_by_name(name, change, cause):
    tensors = layer(biased=True)
    with pytest.raises(evtc.Error, match=cause):
        evtc.nn.experts(**tensors | {name: change(tensors.get(name))})


def test_a_cuda_graph_follows_the_routing(cuda):
    tensors = layer((64,), cuda, torch.half, size=64, width=32)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        evtc.nn.experts(**tensors)
        with torch.cuda.graph(graph):
            result = evtc.nn.experts(**tensors)
        tensors["indices"].copy_((tensors["indices"] + 2) % 6)
        graph.replay()
        assert result.equal(evtc.nn.experts(**tensors))
