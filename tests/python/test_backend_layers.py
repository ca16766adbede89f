"""The back end on what language models contain: joined products, rotations, norms, caches and scales."""

import pytest
from backend_helpers import GRAPHS, assert_like_eager, compiled, tensors, torch, without_code_generation
from graph_case import scaled_mm

import evtc.backend

F = torch.nn.functional
SMALL = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "vocab_size": 40}
LARGE = {"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 16, "vocab_size": 32000}


def language_model(family, **settings):
    transformers = pytest.importorskip("transformers", reason="transformers is not installed")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, num_hidden_layers=1, pad_token_id=0, **settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def by_module(report, direction):
    return {each.module.split(".")[-1]: each for each in report.decisions if direction in each.graph}


def joins(report, direction):
    return {
        each.module.split(".")[-1]: each.joined for each in report.decisions if each.joined and direction in each.graph
    }


def along(axis, *names):
    return {f"{name}_proj": f"{place + 1} of {len(names)} along {axis}" for place, name in enumerate(names)}


@pytest.mark.parametrize(
    ("family", "settings", "fused"),
    [
        ("llama", {"num_key_value_heads": 4}, {"q_proj": "cat", "o_proj": "rsqrt", "gate_proj": "exp"}),
        ("qwen3", {"num_key_value_heads": 2, "head_dim": 32}, {"q_proj": "rsqrt cat"}),
        ("qwen2", {"num_key_value_heads": 4}, {"q_proj": "cat"}),  # with biases
        ("phi3", {"num_key_value_heads": 2}, {"qkv_proj": "cat", "gate_up_proj": "exp"}),
    ],
)
def test_a_small_model_trains_as_in_eager_mode(family, settings, fused):
    model, tokens = language_model(family, **SMALL, **settings), torch.arange(12).view(2, 6) * 3

    def loss(tokens):
        return model(tokens, labels=tokens, use_cache=False).loss

    def with_gradients(function):
        def run(tokens):
            result = function(tokens)
            return result, torch.autograd.grad(result, list(model.parameters()))

        return run

    fast, report = compiled(loss)
    assert_like_eager(with_gradients(loss), with_gradients(fast), [tokens], 1e-4)
    assert all(decision.taken for decision in report.decisions), str(report)
    for name, operators in fused.items():
        assert set(operators.split()) <= set(by_module(report, "forward")[name].fused), str(report)
    assert by_module(report, "loss")["lm_head"].fused == ("cross_entropy",)
    if family != "phi3":
        assert joins(report, "forward") == along("n", "q", "k", "v") | along("n", "gate", "up")
        assert joins(report, "backward") == along("k", "v", "k", "q") | along("k", "up", "gate")


def test_a_large_model_has_one_kernel_for_each_join_on_an_h100():
    with torch.device("meta"):
        model = language_model("qwen3", **LARGE, num_key_value_heads=16).bfloat16()
    tensors_of = dict(model.named_parameters()) | dict(model.named_buffers())

    def hidden(weights, tokens):
        return torch.func.functional_call(model, weights, (tokens,), {"use_cache": False}).logits

    fast, report = compiled(hidden, force=False, arch="sm_90a")
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        weights = {name: torch.empty(each.shape, dtype=each.dtype) for name, each in tensors_of.items()}
        fast(weights, torch.zeros(4, 2048, dtype=torch.long))
    found = by_module(report, "forward")
    assert joins(report, "forward") == along("n", "q", "k", "v") | along("n", "gate", "up"), str(report)
    assert found["q_proj"].fused.count("cat") == found["q_proj"].fused.count("rsqrt") == 2, str(report)
    assert "rsqrt" in found["o_proj"].fused, str(report)
    work = [evtc._core.work(found[name]._plan) for name in ("q_proj", "o_proj", "gate_proj")]
    assert [each[1] for each in work] == [1, 2, 1] and work[1][3] < 2**21  # the second only finishes the norm's factor


def test_decoding_writes_a_static_cache():
    model = language_model("llama", **SMALL, num_key_value_heads=4)
    transformers = pytest.importorskip("transformers")

    def step(tokens, cache):
        return model(tokens, past_key_values=cache).logits

    fast, report = compiled(step)
    results = []
    for function in (fast, step):
        cache = transformers.StaticCache(model.config, max_cache_len=8)
        with torch.no_grad():
            step(torch.arange(6).view(2, 3), cache)
            logits = [function(torch.full((2, 1), token), cache) for token in (7, 9)]
        results.append([logits, cache.layers[0].keys, cache.layers[0].values])
    torch.testing.assert_close(*results)
    assert by_module(report, "forward")["q_proj"].fused.count("index_put") == 2, str(report)


@pytest.mark.parametrize(
    ("factor", "dtype", "is_joined"),
    [(2.0, torch.float32, True), (0.3, torch.float32, False), (2.0, torch.half, False)],
)
def test_an_adapter_joins_its_layer_if_its_factor_is_exact(factor, dtype, is_joined):
    def layer(x, w, bias, down, up):
        return (F.linear(x, w, bias) + F.linear(F.linear(x, down), up) * factor).tanh()

    arguments = [each / 4 for each in tensors((2, 5, 16), (24, 16), (24,), (4, 16), (24, 4), dtype=dtype)]
    fast, report = compiled(layer)
    assert_like_eager(layer, fast, arguments, 16 * torch.finfo(dtype).eps)
    assert sum("along k" in decision.joined for decision in report.decisions) == 2 * is_joined, str(report)


def test_products_that_cannot_be_joined_are_taken_alone():
    def layer(x, w, down, up, turned):
        whole = F.linear(x, w)
        return turned.mT + F.linear(F.linear(x, down), up) + whole

    fast, report = compiled(layer)
    assert_like_eager(layer, fast, tensors((2, 11, 16), (24, 16), (8, 16), (24, 8), (2, 24, 11)))
    assert all(decision.taken for decision in report.decisions), str(report)


def test_two_other_terms_keep_their_order_in_a_sum():
    def function(a, b, c, d, large):
        return (a @ b + large) + (c @ d + -large)

    fast, report = compiled(function)
    assert_like_eager(function, fast, tensors((5, 4), (4, 6), (5, 3), (3, 6), (5, 6)))
    assert not any(decision.joined for decision in report.decisions)


def test_a_product_is_not_brought_forward_past_a_layer():
    def function(x, first, between, last):
        return (x @ first).relu() @ between * (x @ last)

    fast, report = compiled(function)
    assert_like_eager(function, fast, tensors((5, 4), (4, 64), (64, 64), (4, 64)))
    assert not any(decision.joined for decision in report.decisions)


def test_an_epilogue_is_shortened_if_its_plan_disappoints():
    def function(x, w):
        y = F.gelu(x @ w)
        return y, y[:, 3:] * y[:, :-3]

    fast, report = compiled(function, force=False, arch="sm_90a")
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        fast(torch.empty(8192, 1024, dtype=torch.half), torch.empty(1024, 4096, dtype=torch.half))
    (decision,) = report.decisions
    assert "erf" in decision.fused and "3:" not in decision.program, str(report)


@pytest.mark.parametrize(("size", "columns"), [(768, 2304), (2048, 64), (2048, 3072)])
@pytest.mark.parametrize("is_centred", [True, False])
def test_a_norms_gradient_is_left_to_inductor(size, columns, is_centred):
    def function(x, w, weight, bias):
        return (F.layer_norm(x, (size,), weight, bias) if is_centred else F.rms_norm(x, (size,), weight)) @ w

    fast, report = compiled(function, force=False, arch="sm_90a")
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        shapes = [(16384, size), (size, columns), (size,), (size,)]
        result = fast(*(torch.empty(shape, dtype=torch.bfloat16, requires_grad=True) for shape in shapes))
        result.backward(torch.empty_like(result))
    assert len(report.decisions) == 3
    assert not any("clusters" in decision.explain() for decision in report.decisions if decision.program), str(report)


@pytest.mark.parametrize(("rows", "is_fused"), [(1, True), (32, False)])
def test_only_a_small_product_is_brought_forward_for_an_epilogue(rows, is_fused):
    def function(x, w, a, b):
        return (x @ w).relu() * (a @ b).cos()

    fused, report = compiled(function)
    assert_like_eager(function, fused, tensors((32, 8), (8, 16), (rows, 4), (4, 16)))
    assert ("mul" in report.decisions[0].fused) == is_fused, str(report)


def test_sines_that_many_heads_share_are_stored():
    def function(x, w, heads, angles):
        return (x @ w).relu(), heads * (angles.cos() * 0.5).bfloat16() + heads.sin()

    fused, _ = compiled(function, evtc.backend.compile_graph)
    given = [*tensors((5, 8), (8, 16), (32, 1024, 64), dtype=torch.bfloat16), *tensors((1024, 64))]
    assert_like_eager(function, fused, given, 2**-6)
    compiled(function)[0](*given)
    (stored,) = GRAPHS[0].graph.find_nodes(op="call_function", target=torch.ops.evtc.in_order.default)
    assert (stored.meta["val"].shape, stored.meta["val"].dtype) == ((1024, 64), torch.bfloat16)


def test_silus_gradient_divides_once():
    def function(x, w):
        return F.silu(x) @ w

    fused, report = compiled(function)
    assert_like_eager(function, fused, tensors((5, 8), (8, 16), requires_grad=True))
    assert not any("/" in decision.program or "exp" in decision.program for decision in report.decisions), str(report)


def changes_the_input(x, w, labels):
    logits = F.linear(x, w)
    x.mul_(2)
    return F.cross_entropy(logits, labels)


@pytest.mark.parametrize(
    "function",
    [
        changes_the_input,
        lambda x, w, labels: (F.cross_entropy(logits := F.linear(x, w), labels), logits),
        lambda x, w, labels: F.cross_entropy(F.linear(x, w), labels, w[:, 0].abs()),
        lambda x, w, labels: F.cross_entropy(F.linear(x, w).half().float(), labels),
        lambda x, w, labels: F.cross_entropy(F.linear(x, w).view(12, 4), labels.repeat(2) % 4),
    ],
)
def test_a_loss_that_is_not_just_a_linear_layers_is_left_whole(function):
    fast, report = compiled(function)
    assert_like_eager(function, fast, [*tensors((6, 16), (8, 16)), torch.arange(6)])
    assert not by_module(report, "loss")


@pytest.mark.parametrize(("tokens", "is_taken"), [(16, False), (8192, True)])
def test_a_loss_is_taken_if_its_logits_are_large(tokens, is_taken):
    fast, report = compiled(lambda x, w, labels: F.cross_entropy(F.linear(x, w), labels), force=False, arch="sm_90a")
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        fast(torch.empty(tokens, 512).half(), torch.empty(32000, 512).half(), torch.empty(tokens, dtype=torch.long))
    assert bool(by_module(report, "loss")) == is_taken


def test_a_loss_serves_any_number_of_tokens(place):
    def loss(x, w, labels):
        return F.cross_entropy(F.linear(x, w), labels, ignore_index=3)

    fast, report = compiled(loss, evtc.backend.compile_graph, dynamic=None)
    for count in (5, 9):
        arguments = [
            *tensors((count, 16), (24, 16), device=place, requires_grad=True),
            torch.arange(count, device=place),
        ]
        for tensor in arguments[::2]:
            torch._dynamo.mark_dynamic(tensor, 0)
        assert_like_eager(loss, fast, arguments)
    assert [decision.fused for decision in report.decisions] == [("cross_entropy",)]


def accumulates(x, dy, total, cache, slots):
    total.add_(dy.T @ x)
    cache[:, slots] = (dy @ dy.T).relu().view(6, 2, 3).transpose(0, 1)
    return cache.sum(1)


@pytest.mark.parametrize("backend", [without_code_generation, evtc.backend.compile_graph])
def test_sums_and_caches_are_written_in_place(backend, place, monkeypatch):
    written, run = [], evtc.Operation._run

    def recording(self, a, b, inputs, out):
        written.extend(each.data_ptr() for each in (*out.values(), *(inputs[name] for name in self._stored)))
        run(self, a, b, inputs, out)

    monkeypatch.setattr(evtc.Operation, "_run", recording)
    fast, report = compiled(accumulates, backend)
    slots, results = torch.tensor([3, -1, 0, 5, -7, 4], device=place), []
    for function in (accumulates, fast):
        x, dy, total, cache = tensors((6, 8), (6, 16), (16, 8), (2, 9, 3), device=place)
        results.append([function(x, dy, total, cache, slots), total, cache])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    assert [decision.fused[-1] for decision in report.decisions] == ["copy_", "index_put"], str(report)
    if backend is not without_code_generation:  # only Inductor's own pass spares the copies
        assert sorted(written) == sorted([total.data_ptr(), cache.data_ptr()])


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, c: c.copy_(c @ b).sum(),
        lambda a, b, c: c.copy_(a @ b + c.T).sum(),
        lambda a, b, c: c.copy_((a @ b + c).softmax(-1)).shape[0] * a,
        lambda a, b, c: (c.clone(), c.index_copy_(0, torch.arange(8).flip(0), a @ b).sum()),
    ],
)
def test_an_input_whose_other_elements_are_read_is_not_written_early(function):
    fast, report = compiled(function)
    assert_like_eager(function, fast, tensors((8, 8), (8, 8), (8, 8)))
    assert report.decisions[0].taken and "fused_into" not in GRAPHS[0].code


def test_a_result_that_a_reshape_reorders_is_not_written_early():
    def function(x, w, c):
        c.copy_(F.conv2d(x, w).flatten(1))

    fast, report = compiled(function)
    x, w, c = tensors((2, 3, 4, 4), (8, 3, 2, 2), (2, 72))
    fast(x, w, c)
    torch.testing.assert_close(c, F.conv2d(x, w).flatten(1))
    assert report.decisions[0].taken


@pytest.mark.parametrize(
    ("shapes", "has_blocks"),
    [(((), ()), False), (((144, 1), (1, 272)), False), (((144, 3), (3, 3)), True), (((2, 3), (3, 272)), True)],
)
def test_scaled_mm(shapes, has_blocks):
    def function(a, b, scale_a, scale_b):
        return scaled_mm(a, b, scale_a, scale_b, None, torch.float32).relu()

    operands = [each.to(torch.float8_e4m3fn).float() for each in tensors((144, 272), (272, 272))]
    fast, report = compiled(function)
    assert_like_eager(function, fast, [*operands, *tensors(*shapes)])
    (decision,) = report.decisions
    assert decision.fused == ("relu",) and ("scale_a" in decision.program) == has_blocks, str(report)


def test_scaled_mm_by_recipes():
    if torch.__version__ < "2.12":
        pytest.skip("this PyTorch can neither trace scaled_mm nor run it on the CPU")

    def function(a, b, scale_a, scale_b):
        rows = F.ScalingType.RowWise
        return F.scaled_mm(a, b.T, scale_a, rows, scale_b, rows, output_dtype=torch.float32).relu()

    a, b = tensors((16, 32), (48, 32), dtype=torch.float8_e4m3fn)
    scale_a, scale_b = tensors((16, 1), (1, 48))
    fast, report = compiled(function)
    torch.testing.assert_close(fast(a, b, scale_a, scale_b), (a.float() @ b.float().T * scale_a * scale_b).relu())
    assert report.decisions[0].fused == ("relu",), str(report)


def test_the_report_names_what_blocked_a_product_that_is_left():
    def function(x, w, codes):
        return (x @ w).cumsum(1), w @ w.T, torch._int_mm(codes, codes)

    fast, report = compiled(function, force=False, arch="sm_90a")
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        fast(*(torch.empty(4096, 4096, dtype=dtype) for dtype in (torch.half, torch.half, torch.int8)))
    assert "takes 0 of 3" in str(report) and "no translation" in report.decisions[2].reason
    assert [[name for name, _ in each.left] for each in report.decisions] == [["cumsum"], ["output"], []]
