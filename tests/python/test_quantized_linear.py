"""evtc.nn.QuantizedLinear against each library's own dequantisation."""

import copy
import pickle
from functools import partial

import pytest

import evtc

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

import checkpoints  # noqa: E402
from checkpoints import WRITERS, Checkpoint, activations, as_multiplied, awq, compressed_tensors, fp8, gptq  # noqa: E402

N, K = 64, 160


def require_same_matrix(layer, expected):
    """The identity picks out the matrix. In f32 it differs from the library's only by that one's rounding."""
    found = layer.float()(torch.eye(layer.in_features, device=layer.device)).T.cpu()
    rounding = torch.finfo(expected.dtype)
    bounds = {"rtol": rounding.eps / 2 + 2**-21, "atol": rounding.tiny * rounding.eps / 2}
    torch.testing.assert_close(found, expected.float(), **bounds)


def require_near(found, left, right, *types, added=0):
    """Each type rounds every term once at the most, and the result's own type rounds the sum."""
    exact, sizes = left @ right + added, left.abs() @ right.abs()
    bound = (sum(torch.finfo(each).eps / 2 for each in types) + 2**-18) * sizes
    bound += exact.abs() * torch.finfo(found.dtype).eps / 2
    assert found.shape == exact.shape and ((found.cpu().double() - exact).abs() <= bound).all()


def require_agreement(checkpoint, shape, dtype, place="cpu", wrap=lambda layer: layer, **settings):
    """Of a biased layer's output, and its input's gradient."""
    weight, bias = checkpoint.weight.double(), activations(len(checkpoint.weight), dtype=dtype)
    layer = checkpoint._replace(tensors=checkpoint.tensors | {"bias": bias}).layer(dtype=dtype, **settings).to(place)
    x = activations(*shape, weight.shape[1], dtype=dtype, place=place).requires_grad_()
    seed = activations(*shape, len(weight), dtype=dtype, seed=2)
    y = wrap(layer)(x)
    types = (dtype, checkpoint.weight.dtype)
    assert y.dtype == dtype
    require_near(y, as_multiplied(x.cpu(), layer.format), weight.T, *types, added=bias)
    require_near(*torch.autograd.grad(y, x, seed.to(place)), seed.double(), weight, *types)
    with torch.no_grad():
        assert wrap(layer)(x).equal(y)


@pytest.mark.parametrize("name", WRITERS)
def test_the_matrix_is_the_librarys(place, name):
    checkpoint = WRITERS[name](N, K)
    require_same_matrix(checkpoint.layer().to(place), checkpoint.weight)


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", WRITERS)
def test_outputs_and_gradients(place, name, dtype):
    require_agreement(WRITERS[name](N, K), (2, 3), dtype, place)


@pytest.mark.parametrize("name", ["gptq act-order", "awq", "fp8", "nvfp4 ModelOpt"])
def test_the_kernels_on_the_simulator(name):
    require_agreement(WRITERS[name](N, K), (5,), torch.bfloat16, options={"device": "sim"})


@pytest.mark.parametrize("k", [256, 160])
def test_one_kernel_quantises_the_input(k):
    assert ", 2 kernels" in fp8(N, k).layer().explain(activations(300, k, dtype=torch.bfloat16))


def shard(checkpoint, n, k):
    """The first n outputs and k inputs of 4-bit tensors in groups of 128."""
    words, groups = -(-n // 8), -(-k // 128)
    extents = {"qweight": (k // 8, n), "scales": (groups, n), "qzeros": (groups, words), "g_idx": (k,)}
    extents |= {"weight_packed": (n, -(-k // 8)), "weight_scale": (n, groups), "weight_zero_point": (words, groups)}
    tensors = {
        name: tensor[tuple(map(slice, extents[name]))] if name in extents else torch.tensor([n, k])
        for name, tensor in checkpoint.tensors.items()
    }
    return Checkpoint(tensors, checkpoint.settings, checkpoint.weight[:n, :k])


@pytest.mark.parametrize("k", [2880, 7392, 10944, 14784])
@pytest.mark.parametrize("write", [gptq, partial(compressed_tensors, symmetric=False), fp8], ids=["gptq", "ct", "fp8"])
def test_shards_of_real_models(place, write, k):
    checkpoint = fp8(3, k) if write is fp8 else shard(write(32, k + -k % 128, group_size=128), 13, k)
    require_agreement(checkpoint, (2,), torch.half, place)


@pytest.mark.parametrize(
    "write",
    [
        lambda: shard(gptq(32, 256, group_size=128), 13, 200),
        lambda: shard(compressed_tensors(32, 256, group_size=128, symmetric=False), 1, 131),
        lambda: fp8(129, 257),
        lambda: checkpoints.mxfp4(1, 32),
        lambda: checkpoints.nvfp4_modelopt(3, 16),
    ],
)
def test_sizes_that_fill_no_word_or_block(write):
    checkpoint = write()
    require_same_matrix(checkpoint.layer(), checkpoint.weight)
    require_agreement(checkpoint, (3,), torch.half)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (2, 1, 3)])
@pytest.mark.parametrize("name", ["gptq act-order", "fp8"])
def test_any_leading_dimensions(place, name, shape):
    require_agreement(WRITERS[name](N, K), shape, torch.half, place)


def test_a_zero_point_of_0_survives_version_1():
    """As GPTQModel converts: by a subtraction from whole words."""
    second = gptq(N, K, version=2)
    second.tensors["qzeros"] &= ~0x00F000F0
    first = evtc.nn.QuantizedLinear(
        second.tensors | {"qzeros": second.tensors["qzeros"] - 0x11111111}, "gptq", group_size=32
    )
    x = activations(4, K, dtype=torch.half)
    assert first(x).equal(second.layer()(x))


@pytest.mark.parametrize(
    ("name", "has", "lacks"),
    [
        ("gptq", "repeat(zeros, 32", "order"),
        ("gptq symmetric", "codes - 8", "zeros"),
        ("gptq 8 bits symmetric", "codes - 128", "zeros"),
        ("gptq_v2 8 bits symmetric", "codes - 128", "zeros"),
        ("gptq act-order", "A[:, order]", "g_idx"),
        ("gptq act-order short last group", "repeat(scales, 128", "g_idx"),
        ("gptq later groups", "repeat(scales, 64", "order"),
        ("gptq uneven groups", "g_idx", "order"),
        ("compressed-tensors 8 bits channels", "* factor", "repeat"),
    ],
)
def test_programs_do_no_more_than_they_must(name, has, lacks):
    program = WRITERS[name](N, K).layer().program
    assert has in program and lacks not in program


def test_a_program_may_be_copied():
    checkpoint = awq(N, K)
    layer, x = checkpoint.layer(), activations(4, K, dtype=torch.half)
    tensors = dict(checkpoint.tensors)
    assert evtc.gemm(layer.program)(x, tensors.pop("qweight"), **tensors).equal(layer(x))
    assert "kernel" in layer.explain(x)


@pytest.mark.parametrize("name", ["gptq", "awq", "compressed-tensors asymmetric", "fp8", "mxfp4", "nvfp4 ModelOpt"])
def test_several_matrices_make_one_layer(name):
    parts = [WRITERS[name](n, K, seed) for seed, n in enumerate([128, 32])]
    layer = evtc.nn.QuantizedLinear([part.tensors for part in parts], **parts[0].settings)
    require_same_matrix(layer, torch.cat([part.weight for part in parts]))


def test_a_global_scale_does_not_underflow_a_small_gradient():
    checkpoint = checkpoints.nvfp4_modelopt(N, K)
    x, seed = activations(2, K, dtype=torch.half).requires_grad_(), activations(2, N, dtype=torch.half) / 1024
    (gradient,) = torch.autograd.grad(checkpoint.layer(dtype=torch.half)(x), x, seed)
    require_near(gradient, seed.double(), checkpoint.weight.double(), torch.half)


def test_a_layer_owns_its_tensors_and_may_be_copied_and_converted():
    checkpoint, x = WRITERS["gptq act-order"](N, K), activations(4, K, dtype=torch.half)
    layer = checkpoint.layer()
    expected = layer(x)
    for tensor in checkpoint.tensors.values():
        tensor.zero_()
    for each in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert each(x).equal(expected)
    model = torch.nn.Sequential(layer).bfloat16()
    assert model(x.bfloat16()).dtype == torch.bfloat16 and model.half()(x).equal(expected)
    with torch.autocast("cpu", torch.half):
        assert model(x.float()).equal(expected)


@pytest.mark.parametrize("name", ["gptq act-order", "fp8"])
def test_the_host_reads_no_values(name):
    x = torch.empty(3, K, dtype=torch.half, device="meta", requires_grad=True)
    y = WRITERS[name](N, K).layer().to("meta", torch.half)(x)
    assert y.shape == (3, N) and torch.autograd.grad(y.sum(), x)[0].shape == x.shape


@pytest.mark.parametrize("name", ["gptq act-order", "fp8"])
def test_compiled_with_any_number_of_rows(place, name):
    from torch._dynamo.testing import CompileCounterWithBackend

    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = partial(torch.compile, backend=counter, fullgraph=True, dynamic=True)
    for shape in [(3, 7), (4, 9)]:
        require_agreement(WRITERS[name](N, K), shape, torch.half, place, compiled)
    assert counter.frame_count == 2  # with a gradient, and without


@pytest.mark.parametrize("name", ["gptq act-order", "awq", "fp8", "mxfp4", "nvfp4 ModelOpt"])
def test_cuda_graphs(cuda, name):
    layer, graph = WRITERS[name](N, K).layer().to(cuda), torch.cuda.CUDAGraph()
    x = activations(8, K, dtype=layer.dtype, place=cuda)
    layer(x)
    with torch.cuda.graph(graph):
        y = layer(x)
    torch.compiler.reset()
    compiled = torch.compile(layer, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        x.copy_(x.roll(1, 1))
        graph.replay()
        assert y.equal(layer(x)) and y.equal(compiled(x))


def change(name, how):
    return lambda tensors: tensors | {name: how(tensors.get(name))}


@pytest.mark.parametrize(
    ("name", "alter", "settings", "cause"),
    [
        ("awq", dict, {"format": "awk"}, "there is no format 'awk'; evtc has gptq, gptq_v2, awq"),
        ("awq", dict, {"bits": 8}, "'bits' is 8, but for awq it must be 4"),
        ("awq", dict, {"group_size": 0}, "'group_size' is 0"),
        ("awq", dict, {"dtype": torch.double}, "'dtype' is torch.float64"),
        ("awq", dict, {"group_size": 64}, r"'scales' has the shape \(5, 64\), .*group_size=64 it must have \(3, 64\)"),
        ("awq", list, {}, "'tensors' must be a dict"),
        ("awq", change("qzeros", lambda _: None), {}, r"'qzeros' is missing: .* the shape \(5, 8\)"),
        ("awq", change("qweight", lambda _: None), {}, r"'qweight' is missing: .* the shape \(k, n/8\)"),
        ("awq", change("qzeros", lambda x: x.T), {}, r"'qzeros' has the shape \(8, 5\), .* \(5, 8\)"),
        ("awq", change("qweight", lambda x: x[:, 1:]), {}, r"\(5, 56\).* n = 56 by 'qweight'"),
        ("awq", change("qweight", lambda x: x[:0]), {}, r"'qweight' has the shape \(0, 8\)"),
        ("awq", change("qweight", lambda x: x.long()), {}, "'qweight' is torch.int64, but must be torch.int32"),
        ("awq", change("scales", lambda x: x.tolist()), {}, "'scales' must be a PyTorch tensor, not list"),
        ("awq", change("scales", lambda x: x.to("meta")), {}, "'scales' is on meta, but 'qweight' is on cpu"),
        ("awq", change("bias", lambda _: torch.ones(1)), {}, r"'bias' has the shape \(1,\), .* \(64,\)"),
        ("awq", change("g_idx", lambda _: torch.ones(K)), {}, "'g_idx' is no tensor of awq"),
        ("gptq", dict, {"bits": 8}, r"'qzeros' has the shape \(5, 8\), but for gptq with bits=8 .* \(5, 16\)"),
        ("gptq", change("g_idx", lambda x: x + 1), {}, "'g_idx' runs from 1 to 5, but 'scales' has 5 groups"),
        ("gptq", change("g_idx", lambda x: x[1:]), {}, r"'g_idx' has the shape \(159,\), .* \(160,\)"),
        ("compressed-tensors", dict, {"bits": 8}, r"'weight_packed' has the shape \(64, 20\), .* \(64, 40\)"),
        ("fp8", change("weight_scale_inv", lambda x: x.T), {}, r"'weight_scale_inv' has .* must have \(1, 2\)"),
        ("mxfp4", change("blocks", lambda x: x[..., :8]), {}, r"'blocks' has .* must have \(n, k/32, 16\)"),
        ("mxfp4", dict, {"group_size": 16}, "'group_size' is 16, but for mxfp4 it must be 32"),
        ("nvfp4 ModelOpt", change("weight_scale_2", lambda x: x.expand(2)), {}, r"'weight_scale_2' has .* \(64,\)"),
        ("fp8", lambda x: [x, x], {}, "unless n is a multiple of 128, for 'weight_scale_inv'"),
        ("awq", lambda x: [x, x | {"bias": torch.ones(N)}], {}, "only some parts of 'tensors' have 'bias'"),
        ("awq", lambda x: [x, awq(N, 32).tensors], {}, "the parts of 'tensors' differ in their"),
        ("gptq", lambda x: [x, x | {"g_idx": x["g_idx"].flip(0)}], {}, "the parts of 'tensors' differ in 'g_idx'"),
    ],
)
def test_bad_tensors_are_refused_by_name(name, alter, settings, cause):
    checkpoint = WRITERS[name](N, K)
    with pytest.raises(evtc.Error, match=cause):
        checkpoint._replace(tensors=alter(dict(checkpoint.tensors))).layer(**settings)


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (torch.ones(2, K + 1).half(), r"'input' has the shape \(2, 161\), but must have \(\.\.\., 160\)"),
        (torch.ones(2, K), "'input' is torch.float32, but the layer is torch.float16"),
        (torch.ones(2, K, device="meta"), "'input' is on meta, but the layer is on cpu"),
    ],
)
def test_bad_inputs_are_refused(x, cause):
    with pytest.raises(evtc.Error, match=cause):
        awq(N, K).layer()(x)
