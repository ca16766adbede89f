"""The back end as users have it: by name, with Inductor compiling the rest, on whole models."""

import importlib.metadata
from pathlib import Path

import pytest
from backend_helpers import GRAPHS, assert_like_eager, compiled, tensors, torch
from graph_fuzz import tf32

import evtc

F = torch.nn.functional


@pytest.fixture(scope="module")
def by_name(tmp_path_factory):
    """Where the package is not installed, this installs the entry points of pyproject.toml alone."""
    group = "torch_dynamo_backends"
    with pytest.MonkeyPatch.context() as patch:
        if "evtc" not in importlib.metadata.entry_points(group=group).names:
            project = pytest.importorskip("tomllib").loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
            lines = [f"{name} = {value}" for name, value in project["project"]["entry-points"][group].items()]
            folder = tmp_path_factory.mktemp("site") / "evtc-0.dist-info"
            folder.mkdir()
            (folder / "entry_points.txt").write_text("\n".join([f"[{group}]", *lines]))
            patch.syspath_prepend(folder.parent)
            torch._dynamo.backends.registry._discover_entrypoint_backends.__wrapped__()
        yield "evtc"


def downloaded(load, *arguments, **keywords):
    try:
        return load(*arguments, **keywords)
    except Exception as error:  # the hub's clients have errors of many kinds
        pytest.skip(f"cannot get {arguments[0]}: {error}")


def test_pretrained_resnet18_gives_eagers_top_five(by_name):
    timm = pytest.importorskip("timm", reason="timm is not installed")
    model = downloaded(timm.create_model, "hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    images = F.interpolate(*tensors((2, 3, 12, 12)), size=224, mode="bicubic")
    fused, report = compiled(model, by_name)
    with torch.no_grad():
        (logits,), (expected,) = assert_like_eager(model, fused, [images], 1e-4)
    assert logits.topk(5).indices.equal(expected.topk(5).indices)
    layers = [name for name, module in model.named_modules() if isinstance(module, torch.nn.Conv2d | torch.nn.Linear)]
    assert sorted(decision.module for decision in report.decisions if decision.taken) == sorted(layers)
    assert sum("relu" in decision.fused for decision in report.decisions) == 17


def test_pretrained_distilgpt2_gives_eagers_greedy_tokens(by_name):
    transformers = pytest.importorskip("transformers", reason="transformers is not installed")
    name = "distilbert/distilgpt2"
    model = downloaded(transformers.AutoModelForCausalLM.from_pretrained, name).eval()
    prompt = downloaded(transformers.AutoTokenizer.from_pretrained, name)(
        "The capital of France is", return_tensors="pt"
    )

    def logits(tokens):
        return model(tokens, use_cache=False).logits

    fused, report = compiled(logits, by_name, dynamic=None)
    tokens = prompt.input_ids
    with torch.no_grad():
        expected = model.generate(**prompt, max_new_tokens=8, do_sample=False, pad_token_id=0)
        for _ in range(8):
            torch._dynamo.maybe_mark_dynamic(tokens, 1)
            tokens = torch.cat([tokens, fused(tokens)[:, -1:].argmax(-1)], dim=1)
    assert tokens.equal(expected)
    kinds = torch.nn.Linear | transformers.pytorch_utils.Conv1D
    layers = [f"model.{name}" for name, module in model.named_modules() if isinstance(module, kinds)]
    assert [decision.module for decision in report.decisions if decision.taken] == layers  # once, for all lengths
    assert sum("gelu_tanh" in decision.program for decision in report.decisions) == 6


def test_inductors_caches_keep_back_ends_and_options_apart(by_name, monkeypatch):
    calls, run = [], evtc.Operation._run
    monkeypatch.setattr(evtc.Operation, "_run", lambda *arguments: calls.append(None) or run(*arguments))
    a, b = tensors((5, 4), (4, 6))
    forced = {"backend": by_name, "options": {"force": True}}
    for settings, total in (({}, 0), (forced, 1), ({"backend": by_name}, 1), (forced, 2), ({}, 2)):
        torch.compiler.reset()
        torch._dynamo.utils.counters.clear()
        torch.testing.assert_close(torch.compile(lambda a, b: a @ b, **settings)(a, b), a @ b)
        assert len(calls) == total
        assert total < 2 or torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"]


def test_a_training_step_comes_from_inductors_caches(by_name):
    for _ in range(2):
        torch.compiler.reset()
        torch._dynamo.utils.counters.clear()
        fused = torch.compile(lambda a, b: (a @ b).tanh().amax(0), backend=by_name, options={"force": True})
        fused(*tensors((5, 4), (4, 6), requires_grad=True)).sum().backward()
    assert torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"] == 1


@pytest.mark.parametrize("way", ["back end", "calls"])
def test_a_deep_residual_stream_is_not_spelled_out_for_a_late_operator(by_name, monkeypatch, way):
    from torch._inductor.ir import ExternKernel

    @torch.library.custom_op(f"tests::late_{way[0]}", mutates_args=())
    def late(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    late.register_fake(torch.empty_like)
    up, down = evtc.gemm("D = tanh(accum)"), evtc.gemm("D = accum + C")

    def model(x, w):
        for _ in range(6):
            x = down(up(x, w), w, C=x) if way == "calls" else x + (x @ w).tanh() @ w
        return late(x)

    spelled = []
    monkeypatch.setattr(ExternKernel, "__str__", lambda kernel: spelled.append(kernel) or "")
    settings = {} if way == "calls" else {"backend": by_name, "options": {"force": True}}
    x, w = tensors((5, 4), (4, 4))
    torch.compiler.reset()
    with torch.compiler.config.patch(force_disable_caches=True):
        result = torch.compile(model, fullgraph=True, **settings)(x, w)
    torch.testing.assert_close(result, model(x, w), atol=1e-3, rtol=0)
    assert not spelled


def decisions_for_an_h100(function, *shapes, dtype=torch.half):
    """With tensors that have no memory."""
    fused, report = compiled(function, force=False, arch="sm_90a")
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        fused(*(torch.empty(shape, dtype=dtype) for shape in shapes))
    return report.decisions


def test_a_norm_after_a_long_product_is_left_where_clusters_would_idle_the_gpu():
    def function(x, w, skip, weight, bias):
        total = x @ w + skip
        return F.layer_norm(total, (768,), weight, bias), total

    shapes = [(16384, 3072), (3072, 768), (16384, 768), (768,), (768,)]
    assert "rsqrt" not in decisions_for_an_h100(function, *shapes, dtype=torch.bfloat16)[0].fused


def depthwise(x, w):
    return F.conv2d(x, w, padding=1, groups=len(w))


@pytest.mark.parametrize(
    ("function", "shapes", "taken"),
    [
        (lambda x, w: x @ w, ((8192, 1024), (1024, 4096)), False),
        (lambda x, w: F.gelu(x @ w), ((8192, 1024), (1024, 4096)), True),
        (lambda x, w: x @ w, ((4096, 768), (768, 50257)), True),
        (lambda x, w: F.conv2d(x, w, padding=1).relu(), ((128, 128, 28, 28), (128, 128, 3, 3)), True),
        (lambda x, w: F.conv2d(x, w, stride=2, padding=3), ((128, 3, 224, 224), (64, 3, 7, 7)), True),
        (lambda x, w: depthwise(x, w).relu(), ((128, 128, 28, 28), (128, 1, 3, 3)), False),  # it would be copied
        (lambda x, w: depthwise(x.permute(0, 3, 1, 2), w).relu(), ((128, 28, 28, 128), (128, 1, 3, 3)), True),
    ],
)
def test_only_what_is_expected_to_win_is_taken(function, shapes, taken):
    (decision,) = decisions_for_an_h100(function, *shapes)
    assert decision.taken == taken, str(decision)


@pytest.mark.parametrize(("m", "taken"), [(1, False), (32, False), (4096, True)])
def test_the_bytes_that_splitting_f32_moves_are_counted(m, taken):
    (decision,) = decisions_for_an_h100(lambda x, w: (x @ w).relu(), (m, 4096), (4096, 4096), dtype=torch.float32)
    assert decision.taken == taken, str(decision)


@pytest.mark.parametrize(("m", "taken"), [(1, False), (1500, True)])
def test_the_quick_call_of_one_f32_row_is_counted_on_cuda(m, taken, cuda):
    fused, report = compiled(lambda x, w: F.linear(x, w).relu(), force=False, arch="sm_90a")
    with tf32((True, True)):
        fused(torch.ones(m, 512, device=cuda), torch.ones(512, 512, device=cuda))
    assert report.decisions[0].taken == taken, str(report)


def test_no_rates_are_assumed_for_another_gpu():
    fused, report = compiled(lambda a, b: (a @ b).relu(), force=False, arch="sm_80")
    fused(*tensors((5, 4), (4, 6)))
    assert "the choice is made by timing" in str(report)


def test_an_epilogue_stops_where_going_on_would_store_more():
    def block(x, w, residual, gain):
        return F.layer_norm((x @ w + residual).float(), (4096,), gain.float())

    (decision,) = decisions_for_an_h100(block, (16384, 768), (768, 4096), (16384, 4096), (4096,))
    assert decision.fused == ("add",) and "f32" not in decision.program
    assert len(GRAPHS[0].graph.find_nodes(op="call_function", target=torch.ops.evtc.fused.default)) == 1


def test_cuda_resnet_in_a_graph(cuda, by_name):
    resnet = pytest.importorskip("torchvision.models.resnet", reason="torchvision is not installed")
    torch.manual_seed(0)
    model = resnet.ResNet(resnet.BasicBlock, [1, 1, 1, 1]).eval().requires_grad_(False)
    model.to(cuda, torch.half, memory_format=torch.channels_last)
    fused, report = compiled(model, by_name, mode="reduce-overhead")
    torch._dynamo.utils.counters.clear()
    for scale in (1, 2, 3, 4):
        images = scale * tensors((8, 3, 64, 64), dtype=torch.half, device=cuda)[0]
        assert_like_eager(model, fused, [images.to(memory_format=torch.channels_last)], 2**-7)
    assert all(decision.taken for decision in report.decisions), str(report)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


def test_cuda_training_in_a_graph(cuda, by_name):
    def loss(x, w1, b1, w2, head, labels):
        hidden = x + F.gelu(F.linear(x, w1 / 8, b1), approximate="tanh") @ (w2 / 16)
        return F.nll_loss(F.linear(hidden, head / 8).float().flatten(0, 1).log_softmax(1), labels)

    shapes = ((4, 128, 64), (256, 64), (256,), (256, 64), (4099, 64))
    fused, report = compiled(loss, by_name, mode="reduce-overhead")
    for step in range(1, 5):
        torch.compiler.cudagraph_mark_step_begin()
        arguments = tensors(*shapes, dtype=torch.bfloat16, device=cuda, requires_grad=True)
        assert_like_eager(loss, fused, [*arguments, torch.arange(512, device=cuda) * step], 2**-5)
    assert len(report.decisions) == 9 and all(decision.taken for decision in report.decisions), str(report)


def test_cuda_dropout_draws_anew_in_each_replay(cuda, by_name):
    fused, report = compiled(lambda x, w: F.dropout(x @ w, 0.25), by_name, mode="reduce-overhead")
    x = torch.eye(256, dtype=torch.half, device=cuda)
    w = torch.ones_like(x)
    masks = [(fused(x, w) == 0).cpu() for _ in range(4)]
    assert "random" in report.decisions[0].program
    assert all(0.24 < mask.float().mean() < 0.26 for mask in masks) and not masks[2].equal(masks[3])
