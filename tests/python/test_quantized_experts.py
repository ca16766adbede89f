"""evtc.nn.QuantizedExperts against a loop, in f64, over the matrices that QuantizedLinear finds in the same tensors."""

from functools import partial

import pytest

import evtc

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

from checkpoints import WRITERS, activations, as_multiplied  # noqa: E402
from test_experts import by_loop, layer, with_gradients  # noqa: E402

COUNT, SIZE, WIDTH = 3, 160, 64
GPT_OSS = {"activation": "gpt_oss", "limit": 1.0, "interleaved": True}


def stacked(name, n, k, seed, biased=False):
    """The tensors, their format's settings, and the matrices."""
    parts = [WRITERS[name](n, k, seed + expert) for expert in range(COUNT)]
    tensors = {key: torch.stack([part.tensors[key] for part in parts]) for key in parts[0].tensors}
    tensors["bias"] = activations(COUNT, n, seed=seed) if biased else None
    return tensors, parts[0].settings, torch.stack([part.layer(dtype=torch.float)(torch.eye(k)).T for part in parts])


def routed(tokens=(7,), place="cpu", dtype=torch.float):
    tensors = layer(tokens, place, dtype, count=COUNT, size=SIZE)
    return {name: tensors[name] for name in ("hidden", "indices", "weights")}


def both(name, biased=False, dtype=torch.float, options=None, width=WIDTH, **gating):
    """The layer, and the same by a loop."""
    gate_up, settings, first = stacked(name, 2 * width, SIZE, 0, biased)
    down, _, second = stacked(name, SIZE, width, 10, biased)
    experts = evtc.nn.QuantizedExperts(gate_up, down, **settings, **gating, dtype=dtype, options=options)
    matrices = {"gate_up": first, "down": second, "gate_up_bias": gate_up["bias"], "down_bias": down["bias"]}
    loop, rounded = partial(by_loop, **matrices, **gating), partial(as_multiplied, format=experts.format)

    def reference(**tensors):
        """The routing weights' gradient comes from activations that were not rounded for the second product."""
        smooth = loop(**tensors, rounded=lambda x: rounded(x) if x is tensors["hidden"] else x)
        return smooth + (loop(**tensors, rounded=rounded) - smooth).detach()

    return experts, reference


def require_agreement(experts, loop, tensors, tolerance=1e-5):
    found = with_gradients(experts(**tensors), tensors)
    on_host = {name: tensor.cpu() for name, tensor in tensors.items()}
    for name, expected in with_gradients(loop(**on_host), on_host).items():
        bound = tolerance * max([0.0, *expected.abs().flatten().tolist()])
        difference = found[name].cpu().double() - expected
        assert found[name].shape == expected.shape and (difference.abs() <= bound).all(), name
    with torch.no_grad():
        assert experts(**tensors).equal(found["result"])


@pytest.mark.parametrize(
    ("name", "biased", "gating"),
    [
        ("gptq", False, {}),
        ("gptq short last group", True, {"activation": "gelu"}),
        ("gptq_v2 8 bits symmetric", False, {}),
        ("awq", False, {"activation": "relu", "limit": 0.5}),
        ("compressed-tensors channels asymmetric", True, {}),
        ("compressed-tensors act-order", False, {}),
        ("compressed-tensors uneven groups", False, {}),
        ("fp8", False, {}),
        ("fp8", True, {"width": 256}),
        ("mxfp4", True, GPT_OSS),
        ("nvfp4 ModelOpt", True, {}),
        ("nvfp4 compressed-tensors", False, {}),
    ],
)
def test_results_and_gradients(name, biased, gating):
    tensors = routed((2, 4))
    tensors["indices"][0, 1] = torch.tensor([1, -1, COUNT])
    require_agreement(*both(name, biased, **gating), tensors)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.half, 2**-9), (torch.bfloat16, 2**-6)], ids=str)
@pytest.mark.parametrize("name", ["compressed-tensors act-order", "mxfp4", "nvfp4 ModelOpt"])
def test_16_bit_layers(place, name, dtype, tolerance):
    experts, loop = both(name, biased=True)
    require_agreement(experts.to(place, dtype), loop, routed((20,), place, dtype), tolerance)


@pytest.mark.parametrize("width", [WIDTH, 256])
def test_fp8_kernels_are_as_the_interpreter(place, width):
    """A last bit of the first product can move an activation by a step of e4m3, so only the norm is bounded."""
    make, tensors = partial(both, "fp8", dtype=torch.bfloat16, width=width), routed((50,), dtype=torch.bfloat16)
    expected = make()[0](**tensors).float()
    experts, _ = make(options={"device": "sim"} if place == "cpu" else None)
    found = experts.to(place)(**{name: tensor.to(place) for name, tensor in tensors.items()})
    assert (found.cpu() - expected).norm() < 2**-6 * expected.norm()


def test_fp8_is_requantised_by_the_first_product():
    experts, _ = both("fp8", dtype=torch.bfloat16, width=256)
    text = experts._prepared[0].explain(**experts._examples(0, activations(1, SIZE, dtype=torch.bfloat16)))
    assert ", 2 kernels" in text and "D: e4m3[" in text and "max(" not in experts.programs[1]


def test_the_kernels_on_the_simulator():
    experts, loop = both("mxfp4", True, torch.half, {"device": "sim"}, **GPT_OSS | {"limit": 100.0})
    require_agreement(experts, loop, routed(dtype=torch.half), 2**-9)


@pytest.mark.parametrize("name", ["gptq", "compressed-tensors asymmetric", "nvfp4 ModelOpt"])
def test_the_gate_may_have_tensors_of_its_own(name):
    (gate, settings, first), (up, _, second) = (stacked(name, WIDTH, SIZE, seed) for seed in (0, 5))
    down, _, third = stacked(name, SIZE, WIDTH, 10)
    experts = evtc.nn.QuantizedExperts((gate, up), down, **settings, dtype=torch.float)
    require_agreement(experts, partial(by_loop, gate_up=torch.cat((first, second), 1), down=third), routed())


@pytest.mark.parametrize("tokens", [(0,), (1,), ()])
def test_few_tokens_or_none(tokens):
    require_agreement(*both("compressed-tensors act-order", biased=True), routed(tokens))


@pytest.mark.parametrize("name", ["hidden", "weights"])
def test_one_gradient_alone(name):
    tensors = {key: tensor if key == name else tensor.detach() for key, tensor in routed().items()}
    require_agreement(*both("awq", biased=True), tensors)


def test_the_host_reads_no_values():
    experts, _ = both("compressed-tensors act-order", biased=True)
    tensors = routed(place="meta")
    assert with_gradients(experts.to("meta")(**tensors), tensors)["hidden"].shape == (7, SIZE)


def test_compiled_with_any_number_of_tokens(place):
    from torch._dynamo.testing import CompileCounterWithBackend

    torch.compiler.reset()
    counter, (experts, loop) = CompileCounterWithBackend("aot_eager"), both("mxfp4", True, **GPT_OSS)
    compiled = torch.compile(experts.to(place), backend=counter, fullgraph=True)
    for count in (7, 12):
        tensors = routed((count,), place)
        for tensor in tensors.values():
            torch._dynamo.mark_dynamic(tensor, 0)
        require_agreement(compiled, loop, tensors)
    assert counter.frame_count == 2  # with gradients, and without


@pytest.mark.parametrize("name", ["compressed-tensors act-order", "fp8", "mxfp4"])
def test_a_cuda_graph_follows_the_routing(cuda, name):
    experts, tensors = both(name, dtype=torch.bfloat16)[0].to(cuda), routed((64,), cuda, torch.bfloat16)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        experts(**tensors)
        with torch.cuda.graph(graph):
            result = experts(**tensors)
        tensors["indices"].copy_((tensors["indices"] + 1) % (COUNT + 1))
        graph.replay()
        assert result.equal(experts(**tensors))


def first(count, tensors):
    return {name: tensor[:count] for name, tensor in tensors.items() if tensor is not None}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda f, a, b: f(a, b | {"scales": None}), r"'scales' of 'down' is missing: .* \(3, 2, 160\)"),
        (lambda f, a, b: f(a | {"qzeros": a["qzeros"][0]}, b), r"'qzeros' of 'gate_up' has .* \(3, 5, 16\)"),
        (lambda f, a, b: f(first(2, a), b), r"'gate_up' unpacks to the shape \(2, 128, 160\), .* \(3, 128, 160\)"),
        (lambda f, a, b: f(a, (b, b)), "'down' must be one dict"),
        (lambda f, a, b: f((a, a), b, interleaved=True), "cannot be interleaved"),
        (lambda f, a, b: f(a, b, activation="swish"), "there is no activation 'swish'"),
        (lambda f, a, b: f(a, b)(**routed()), "'hidden' is torch.float32, but the layer is torch.float16"),
        (lambda f, a, b: f(a, b).float()(**routed() | {"hidden": torch.ones(7, 3)}), r"must have \(7, 160\)"),
        (lambda f, a, b: f(a, b).float()(**routed() | {"indices": torch.ones(7, 3)}), "'indices' is torch.float32"),
    ],
)
def test_bad_arguments_are_refused_by_name(make, cause):
    (gate_up, settings, _), (down, _, _) = stacked("awq", 2 * WIDTH, SIZE, 0), stacked("awq", SIZE, WIDTH, 0)
    with pytest.raises(evtc.Error, match=cause):
        make(partial(evtc.nn.QuantizedExperts, **settings), gate_up, down)
