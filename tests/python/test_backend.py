"""What the back end fuses, and that the results are eager mode's. The CPU's calls run on the interpreter."""

import pytest
from backend_helpers import GRAPHS, assert_like_eager, compiled, tensors, torch

import evtc

F = torch.nn.functional
aten = torch.ops.aten
LINEAR = ((2, 6, 16), (32, 16), (32,))


@torch.library.custom_op("tests::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x.flip(0) + 1


opaque.register_fake(torch.empty_like)


def swiglu(x, w, b):
    gate, up = F.linear(x, w, b).chunk(2, dim=-1)
    return F.silu(gate) * up


def norm_of_heads(x, w, b):
    heads = F.linear(x, w, b).view(2, 6, 4, 8)
    return (heads * torch.rsqrt(heads.pow(2).mean(-1, keepdim=True) + 1e-6)).transpose(1, 2).contiguous()


def would_be_a_cycle(a, b):
    product = a @ b
    return product.relu() + opaque(product)


def several_outputs(a, b):
    product = a @ b
    return product, product > 0, product.tanh().half(), product.sum(0), product.amax(1), (product * product).mean()


def writes_an_input(a, b, c):
    product = a @ b + c
    c.add_(product.relu())
    return product * c


def batch_norm_block(x, w, mean, variance, gain, bias):
    return F.relu(F.batch_norm(F.conv2d(x, w, padding=1), mean, variance.abs(), gain, bias) + x)


# The function, its arguments' shapes, and for each product some operators that must be in its epilogue.
CASES = {
    "gelu": (lambda x, w, b: F.gelu(F.linear(x, w, b)), LINEAR, ["erf"]),
    "residual": (lambda x, w, b, c: F.linear(x, w, b) + c, (*LINEAR, (2, 6, 32)), ["add"]),
    "part of the rows": (lambda x, w, b, c: F.linear(x, w, b) + c, (*LINEAR, (6, 32)), ["add"]),
    "transposed residual": (lambda x, w, b, c: F.linear(x, w, b) - c.transpose(0, 1), (*LINEAR, (6, 2, 32)), ["sub"]),
    "swiglu": (swiglu, LINEAR, ["mul"]),
    "heads": (norm_of_heads, LINEAR, ["mean rsqrt"]),
    "layer norm": (lambda x, w, b: F.layer_norm(F.linear(x, w), (32,), b, b), LINEAR, ["var_mean rsqrt"]),
    "attention": (
        lambda q, k, mask: (q @ k.mT / 3).masked_fill(mask > 1, -1e9).softmax(-1),
        ((2, 3, 8, 4), (2, 3, 8, 4), (2, 1, 8, 8)),
        ["where amax exp sum div"],
    ),
    "baddbmm": (
        lambda c, a, b: torch.baddbmm(c, a, b, alpha=0.5, beta=-2).sigmoid(),
        ((5, 1), (3, 5, 4), (3, 4, 6)),
        ["sigmoid"],
    ),
    "beta of 0": (lambda c, a, b: torch.addmm(c / 0, a, b, beta=0).abs(), ((5, 6), (5, 4), (4, 6)), ["abs"]),
    "one row": (lambda a, b, c: (a @ b).t() * c, ((1, 24), (24, 40), (40, 1)), ["mul"]),
    "several outputs": (several_outputs, ((12, 8), (8, 300)), ["gt tanh sum amax mean"]),
    "join": (lambda a, b, c: (a @ b).relu() * (a @ c), ((5, 4), (4, 6), (4, 6)), ["relu", "mul"]),
    "cycle": (would_be_a_cycle, ((5, 4), (4, 6)), ["relu"]),
    "unknown operators": (lambda a, b: opaque((a @ b).exp()).cumsum(0).atan(), ((5, 4), (4, 6)), ["exp"]),
    "mutation": (writes_an_input, ((5, 4), (4, 6), (5, 6)), ["add relu"]),
    "outer product": (lambda a, b, c: (a @ b).neg()[..., None] * c, ((5, 4), (4, 6), (3,)), ["neg"]),
    "batch norm": (batch_norm_block, ((2, 8, 5, 5), (8, 8, 3, 3), (8,), (8,), (8,), (8,)), ["sub mul add relu"]),
    "flattened": (lambda x, w, c: F.conv2d(x, w).flatten(2).mT + c, ((2, 3, 4, 4), (8, 3, 2, 2), (9, 8)), ["add"]),
    "complex": (
        lambda x, w: torch.view_as_complex(F.conv2d(x, w).tanh()).abs(),
        ((2, 3, 4, 3), (8, 3, 2, 2)),
        ["tanh"],
    ),
    "as_strided": (
        lambda x, w: F.conv2d(x, w).relu()[1:].as_strided((4, 7), (9, 2)) + 1,
        ((2, 3, 4, 4), (8, 3, 2, 2)),
        ["relu"],
    ),
}


def assert_fused(report, expected):
    assert [decision.taken for decision in report.decisions] == [True] * len(expected), str(report)
    for decision, names in zip(report.decisions, expected, strict=True):
        assert set(names.split()) <= set(decision.fused), str(report)


@pytest.mark.parametrize("name", CASES)
def test_epilogues(name):
    function, shapes, expected = CASES[name]
    fused, report = compiled(function)
    results, truths = assert_like_eager(function, fused, tensors(*shapes), 1e-3 if name == "several outputs" else 1e-5)
    assert_fused(report, expected)
    assert [result.is_contiguous() for result in results] == [truth.is_contiguous() for truth in truths]


def test_every_elementwise_operator_at_special_values():
    unary = "abs floor ceil round relu isnan exp exp2 expm1 log log2 log1p sqrt rsqrt erf erfc sin cos tanh sigmoid neg"
    binary = "lt le gt ge eq ne maximum minimum add sub mul div pow logical_and logical_or"
    functions = [lambda x, y, name=name: getattr(torch, name)(x) for name in f"{unary} reciprocal sign".split()]
    functions += [getattr(torch, name) for name in binary.split()]
    functions += [lambda x, y, power=power: x**power for power in (2, 3, 0.5, -0.5, 1.7)]
    functions += [
        lambda x, y: x.clamp(-1, 2),
        lambda x, y: torch.sub(x, y, alpha=-3),
        lambda x, y: 2 - x / 7,
        lambda x, y: ~(x > 0) & (x < y) | x.logical_not(),
        lambda x, y: torch.where(x.bool(), y, -torch.inf),
        lambda x, y: (x > y).float(),
    ]

    def function(a, b, y):
        return [each(a @ b[place], y) for place, each in enumerate(functions)]

    values = torch.tensor([0, 0.5, -0.5, 1, -1, 2.5, -3, 30, torch.inf, -torch.inf, torch.nan])
    ones = torch.ones(len(functions), 2, len(values))
    arguments = (F.pad(values[:, None], (0, 1)), ones, values)  # k = 1 would become a mul
    fused, report = compiled(function)
    for place, (result, truth) in enumerate(zip(fused(*arguments), function(*arguments), strict=True)):
        torch.testing.assert_close(result, truth, equal_nan=True, msg=f"function {place}: {result} is not {truth}")
    assert len(report.decisions) == len(functions)
    assert all(decision.fused and not decision.left for decision in report.decisions), str(report)


def written_gelu(x, cubic=0.044715):
    return 0.5 * x * (1 + torch.tanh(0.7978845608028654 * (x + cubic * x**3)))


@pytest.mark.parametrize(
    ("activation", "is_gelu"),
    [(torch.nn.GELU("tanh"), True), (written_gelu, True), (lambda x: written_gelu(x, 0.0447), False)],
)
def test_the_gradient_of_an_activation_and_its_bias_are_one_kernel(activation, is_gelu):
    def mlp(x, w1, b1, w2):
        return activation(F.linear(x, w1, b1)) @ w2

    fused, report = compiled(mlp)
    assert_like_eager(mlp, fused, tensors(*LINEAR, (32, 8), requires_grad=True))
    assert len(report.decisions) == 6 and all(decision.taken for decision in report.decisions)
    (gradient,) = (each for each in report.decisions if "backward" in each.graph and "tanh" in each.fused)
    assert "sum" in gradient.fused and "x1" not in gradient.program
    assert ["gelu_tanh(" in each.program for each in (report.decisions[0], gradient)] == [is_gelu] * 2


@pytest.mark.parametrize(
    ("convolve", "shapes", "options"),
    [
        (F.conv1d, ((2, 4, 9), (6, 4, 3), (6,)), {"stride": 2}),
        (F.conv2d, ((2, 4, 8, 7), (6, 2, 3, 2), (6,)), {"stride": (3, 2), "padding": (1, 0), "groups": 2}),
        (F.conv3d, ((1, 2, 5, 5, 5), (3, 2, 2, 2, 2), (3,)), {"dilation": 2}),
        (F.conv_transpose2d, ((2, 4, 3, 4), (4, 3, 3, 3), (6,)), {"stride": 2, "output_padding": 1, "groups": 2}),
    ],
)
def test_convolutions_and_their_gradients(convolve, shapes, options):
    def function(x, w, b):
        return convolve(x.tanh(), w, b, **options).relu()

    fused, report = compiled(function)
    assert_like_eager(function, fused, tensors(*shapes, requires_grad=True))
    assert_fused(report, ["relu", "mul", ""])


def test_one_graph_serves_every_batch_size_and_length():
    def function(x, w, filters, position):
        hidden = F.conv1d(x, filters, stride=2).relu().mT
        return (F.gelu(hidden @ w) + position).sum((0, 1)), (hidden @ w).view(x.shape[0], -1, 2, 8).softmax(-1)

    fused, report = compiled(function, dynamic=None)
    for batch, length in ((3, 13), (5, 9), (2, 20)):
        arguments = tensors((batch, 4, length), (7, 16), (7, 4, 3), (batch, 1, 16), requires_grad=True)
        torch._dynamo.mark_dynamic(arguments[0], [0, 2])
        torch._dynamo.mark_dynamic(arguments[3], 0)
        assert_like_eager(function, fused, arguments)
    assert len(GRAPHS) == 2 and all(decision.taken for decision in report.decisions), str(report)


def test_calls_run_the_kernels_that_were_compiled_ahead(monkeypatch):
    def function(x, w, mean, variance, gain, bias, head):
        return F.gelu(batch_norm_block(x, w, mean, variance, gain, bias).flatten(2).mT @ head)

    sources, run = [], evtc.Operation._run

    def recording(self, a, b, inputs, out):
        sources.append(self.source(a, b, out=out, **inputs))
        run(self, a, b, inputs, out)

    monkeypatch.setattr(evtc.Operation, "_run", recording)
    fused, report = compiled(function)
    fused(*tensors(*CASES["batch norm"][1], (8, 24), dtype=torch.half))
    assert sources == [evtc._core.source(decision._plan) for decision in report.decisions] and len(sources) == 2


def test_all_batch_norms_are_folded_together():
    layers = [(torch.nn.Conv2d(n, n + 2, 1), torch.nn.BatchNorm2d(n + 2), torch.nn.ReLU()) for n in (2, 4, 6, 8)]
    model = torch.nn.Sequential(*(module for layer in layers for module in layer)).eval().requires_grad_(False)
    fused, report = compiled(model)
    for _ in range(2):  # the fold follows changes to the weights
        for tensor in model.state_dict().values():
            tensor.copy_(torch.rand(tensor.shape) + 0.1)
        assert_like_eager(model, fused, tensors((2, 2, 3, 3)))
    assert all("x3" in decision.program and "x4" not in decision.program for decision in report.decisions)
    assert len(GRAPHS[0].graph.find_nodes(op="call_function", target=aten.cat.default)) == 2  # variances and gains
    assert [decision.module for decision in report.decisions] == ["0", "3", "6", "9"]
    fused, _ = compiled(model.half())
    fused(*tensors((2, 2, 3, 3), dtype=torch.half))
    widenings = GRAPHS[0].graph.find_nodes(op="call_function", target=torch.ops.prims.convert_element_type.default)
    assert len(widenings) <= 2  # of all variances and all gains


def test_the_loss_of_a_wide_odd_head():
    def loss(x, w, b, labels):
        return F.nll_loss(F.linear(x, w, b).float().view(-1, 4099).log_softmax(1), labels)

    fused, report = compiled(loss)
    arguments = [
        *tensors((2, 160, 72), (4099, 72), (4099,), dtype=torch.bfloat16, requires_grad=True),
        torch.arange(320) * 7,
    ]
    assert_like_eager(loss, fused, arguments, 2**-7)
    assert "sumexp(" in report.decisions[0].program
    assert "stored by TMA" in report.decisions[0].explain()
    assert len(GRAPHS[1].graph.find_nodes(op="call_function", target=aten.constant_pad_nd.default)) == 1


@pytest.mark.parametrize("is_recomputed", [False, True])
def test_dropout_has_one_mask_for_both_directions(is_recomputed):
    def layer(x, w):
        return torch.native_dropout(x @ w, 0.25, True)[0]

    def checkpointed(x, w):
        return torch.utils.checkpoint.checkpoint(layer, x, w, use_reentrant=False)

    fused, report = compiled(checkpointed if is_recomputed else layer, backend=evtc.backend.compile_graph)
    x, w = (torch.rand(64, 64) + 1).requires_grad_(), torch.eye(64)
    result, again = fused(x, w), fused(x, w)
    result.sum().backward()
    torch.testing.assert_close(result, x * x.grad)
    assert 0.2 < (result == 0).float().mean() < 0.3 and not result.equal(again)
    assert ("random" in report.decisions[0].program) != is_recomputed


@pytest.mark.parametrize(
    ("shapes", "dtype", "options", "reason"),
    [
        (((5, 4), (4, 6)), torch.float64, {}, "operands are float64"),
        (((5, 4), (4, 6)), torch.int32, {}, "operands are int32"),
        (((0, 4), (4, 6)), torch.float32, {}, "empty"),
        (((5, 4), (4, 6)), torch.float32, {"force": False}, "on the CPU"),
    ],
)
def test_the_report_says_why_a_product_is_left(shapes, dtype, options, reason):
    fused, report = compiled(lambda a, b: (a @ b).relu(), **options)
    assert_like_eager(lambda a, b: (a @ b).relu(), fused, tensors(*shapes, dtype=dtype), 0)
    assert "takes 0 of 1" in str(report) and reason in str(report)


def test_the_report_says_where_an_epilogue_ends():
    fused, report = compiled(lambda a, b: ((a @ b).atan(), (a @ b.neg()).softmax(-1)))
    fused(*tensors((5, 4), (4, 300)))
    assert "not atan: the language has no such operation" in str(report)
    assert "not sub: it needs a reduction over several tiles" in str(report)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"forse": True}, "did you mean 'force'"),
        ({"force": "yes"}, "True or False"),
        ({"report": True}, "evtc.backend.Report"),
        ({"mode": "fast"}, "unknown mode"),
        ({"arch": "hopper"}, "an architecture"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(evtc.Error, match=message):
        evtc.backend.compile_graph(None, [], options=options)
