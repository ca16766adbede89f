"""Results that a fused graph is prone to get wrong, each with its right value."""

import pytest
from backend_helpers import assert_like_eager, compiled, tensors, torch, without_code_generation
from graph_fuzz import tf32
from torch._inductor.fx_passes import pad_mm
from torch.utils.checkpoint import checkpoint

import evtc.backend
from evtc.backend import _consistency, _fuse, _graph, _timing

F = torch.nn.functional


@pytest.fixture
def run(place):
    """Compiles a function and calls it. On a GPU, Inductor generates the rest."""

    def call(function, *arguments, **options):
        backend = evtc.backend.compile_graph if place == "cuda" else without_code_generation
        fused, call.report = compiled(function, backend, **options)
        return fused(*(argument.to(place) for argument in arguments))

    return call


def is_taken(report):
    return [decision.taken for decision in report.decisions]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("fill", [-1e9, torch.finfo(torch.bfloat16).min])
def test_a_row_that_is_masked_whole_sums_to_one(run, dtype, fill):
    x, w = tensors((8, 16), (16, 512), dtype=dtype)
    result = run(lambda x, w, row: (x @ w).masked_fill(row, fill).softmax(-1), x, w, torch.arange(8)[:, None] == 2)
    assert "sumexp" in run.report.decisions[0].program and (result[2] == 1 / 512).all()


def test_a_mean_cancels_before_it_is_scaled(run):
    def function(a, b, mean, scale, shift):
        return (a @ b - mean) * scale + shift, F.batch_norm(a @ b.flip(0), mean, scale, scale, shift)

    vectors = (torch.full((8,), value) for value in (16000.0, 1234.567, 0.5))
    results = run(function, torch.full((4, 16), 10.0), torch.full((16, 8), 100.0), *vectors)
    assert all((result == 0.5).all() for result in results) and is_taken(run.report) == [True, True]


def test_a_small_operand_that_inductor_keeps_in_f32_does_not_underflow(place):
    fused, report = compiled(lambda a, b, factor: (a @ b) * (factor / 2**14), evtc.backend.compile_graph)
    a = torch.full((16, 16), 32, dtype=torch.half, device=place)
    assert (fused(a, a, torch.full_like(a[:, :1], 2**-12)) == 2**-12).all() and report.decisions[0].fused == ("mul",)


def test_a_norms_gradient_along_its_own_input_cancels(run, place):
    def value(x, w):
        y = x @ w
        return y[:, 2:] * y[:, :-2]  # which the forward graph stores, and the backward graph computes again

    x, w = (
        (4 * each).round().requires_grad_() for each in tensors((64, 8), (8, 7), dtype=torch.bfloat16, device=place)
    )
    normed = run(lambda x, w: F.rms_norm(value(x, w), (5,), eps=1e-12), x, w)
    assert torch.autograd.grad(normed, x, value(x, w).detach())[0].abs().max() < 0.01  # about 10 if one is not rounded


def test_alpha_0_reads_no_operand(place):
    fused, _ = compiled(lambda c, a, b: torch.addmm(c, a, b, alpha=0))
    ones = torch.ones(8, 8, device=place)
    assert (fused(ones, ones * torch.nan, ones) == 1).all()


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x, w, b: F.linear(x, w, b).amax(-1), torch.bfloat16),
        (lambda x, w, b: F.linear(x, w, b).relu().log1p().amax(0), torch.float32),
        (lambda x, w, b: (F.linear(x, w, b) * 0.3 + b).amin(-1), torch.bfloat16),
        (lambda x, w, b: ((x @ w.T) * 1.1 - 1e9 * (b > 0)[:64, None]).softmax(-1), torch.bfloat16),
    ],
)
def test_the_backward_pass_finds_the_forward_passs_maximum(place, function, dtype):
    fused, report = compiled(function, evtc.backend.compile_graph)
    arguments = tensors((64, 16), (320, 16), (320,), dtype=dtype, device=place)
    for argument in arguments[:2]:
        argument.requires_grad_()
    assert_like_eager(function, fused, arguments, 2**-5 if dtype == torch.bfloat16 else 1e-5)
    assert report.decisions[0].taken


def test_only_the_experts_that_were_chosen_get_a_gradient(run, place):
    def route(x, w, experts):
        logits = F.linear(x, w)
        weights, chosen = logits.softmax(-1).topk(8)
        return (weights * experts.gather(-1, chosen)).sum(), chosen, logits

    x, w, experts = tensors((1024, 64), (128, 64), (1024, 128), dtype=torch.bfloat16, device=place, requires_grad=True)
    total, chosen, _ = run(lambda *given: checkpoint(route, *given, use_reentrant=False), x, w / 8, experts)
    total.backward()
    assert (experts.grad != 0).equal(torch.zeros_like(experts, dtype=torch.bool).scatter(-1, chosen, True))
    assert "computed twice" in run.report.decisions[0].reason


def test_checkpointing_alone_stops_no_fusion():
    def mlp(x, w, v):
        return checkpoint(lambda x, w, v: F.gelu(x @ w) @ v, x, w, v, use_reentrant=False)

    fused, report = compiled(mlp)
    assert_like_eager(mlp, fused, tensors((6, 8), (8, 16), (16, 8), requires_grad=True))
    assert all(is_taken(report)) and "erf" in report.decisions[0].fused


@pytest.mark.parametrize(
    ("function", "value", "dtype", "expected"),
    [
        (lambda y, t: torch.where(t == -10000.0, 1.0, y), -10000, torch.bfloat16, 1),
        (lambda y, t: torch.where(t < 0.1, 1.0, y), 0.1, torch.float16, 0),
        (lambda y, t: y + t**2.0, 50000, torch.int32, 2.5e9),
        (lambda y, t: y + t / 2, 2**40, torch.int64, 2**39),
        (lambda y, t: torch.where(t == 16777217, 1.0, y), 16777216, torch.int32, 0),
        (lambda y, t: torch.where(t == 16777216.0, 1.0, y), 16777217, torch.int32, 1),
        (lambda y, t: torch.where(t > 2**53, 1.0, y), 2**53 + 1, torch.int64, 1),
        (lambda y, t: (y + t).bfloat16() + t, 257, torch.float32, 513),
    ],
)
def test_numbers_and_integers_are_converted_as_in_eager_mode(run, function, value, dtype, expected):
    zeros = torch.zeros(8, 8)
    result = run(lambda a, b, t: function(a @ b, t), zeros, zeros, torch.full((8, 8), value, dtype=dtype))
    assert (result == expected).all() and run.report.decisions[0].fused and not run.report.decisions[0].left


@pytest.mark.parametrize("view", [lambda y: y.unbind(1)[3], lambda y: y.diagonal(), lambda y: y.unfold(1, 4, 2)])
def test_no_view_shows_padding(run, view):
    x, w = tensors((1100, 8), (8, 515), dtype=torch.bfloat16)
    assert run(lambda x, w: view(x @ w), x, w).stride() == view(x @ w).stride() and is_taken(run.report) == [True]


def test_inductor_still_pads_what_is_left_to_it(monkeypatch, place):
    def function(x, w, v):
        return x @ w, (x.double() @ v).relu()

    def should_pad(match, a, *rest, **keywords):
        return torch._inductor.config.shape_padding and not asked.append(a.dtype)

    asked = []
    monkeypatch.setattr(pad_mm, "should_pad", should_pad)
    monkeypatch.setattr(pad_mm, "get_alignment_size", lambda tensor: 8)
    fused, report = compiled(function, evtc.backend.compile_graph)
    arguments = [*tensors((20, 13), (13, 21), device=place), *tensors((13, 21), dtype=torch.double, device=place)]
    results, _ = assert_like_eager(function, fused, arguments)
    assert is_taken(report) == [True, False] and set(asked) == {torch.double}
    assert all(result.is_contiguous() for result in results)


@pytest.mark.parametrize("is_parameter", [False, True])
def test_a_convolution_of_dynamic_size_compiles(place, is_parameter):
    def function(x, w, b):
        return F.conv2d(x, w, b, 2, 1).relu()

    x, w, b = tensors((2, 4, 9, 10), (8, 4, 3, 3), (8,), device=place)
    fused, report = compiled(function, evtc.backend.compile_graph, dynamic=True)
    with tf32((False, False)):
        assert_like_eager(function, fused, [x, torch.nn.Parameter(w, False) if is_parameter else w, b])
    assert is_taken(report) == [is_parameter]


@pytest.mark.parametrize(
    ("owner", "name"), [(_consistency, "_mark"), (_fuse, "Region"), (_graph.Builder, "extents"), (None, "replace")]
)
def test_a_failure_in_the_pass_leaves_the_product_to_inductor(monkeypatch, owner, name):
    def function(a, b):
        return (a @ b).relu().t(), (a @ b.neg()).sum(0)

    def fail(*arguments):
        if owner is None:  # only once the graph has been changed
            replace(*arguments)
        raise ZeroDivisionError("on purpose")

    replace = _graph.Builder.replace
    monkeypatch.setattr(owner or _graph.Builder, name, fail)
    fused, report = compiled(function)
    assert_like_eager(function, fused, tensors((5, 4), (4, 6), requires_grad=True), 0)
    assert is_taken(report) == [False] * 6 and "ZeroDivisionError('on purpose')" in str(report)


@pytest.mark.parametrize("by_variable", [False, True])
def test_cuda_tf32_is_forbidden_after_compiling(cuda, monkeypatch, by_variable):
    x, w = tensors((4, 32, 8, 8), (32, 32, 3, 3), device=cuda)
    fused, _ = compiled(lambda x, w: F.conv2d(x, w).neg(), evtc.backend.compile_graph)
    truth = F.conv2d(x.double(), w.double()).neg()

    def error():
        return ((fused(x, w) - truth).abs().max() / truth.abs().max()).item()

    with tf32((False, True)):
        assert error() > 1e-4
    if by_variable:
        monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    with tf32((False, by_variable)):
        assert error() < 2e-6


def test_cuda_a_gpu_of_unknown_rates_is_timed_once(cuda, monkeypatch, tmp_path):
    def function(x, w, images, filters):
        return (x @ w).relu(), F.conv2d(images.tanh(), filters, padding=1).relu()

    measured, measure = [], _timing._measure
    monkeypatch.setattr(_fuse, "has_known_rates", lambda device: False)
    monkeypatch.setattr(_timing, "cache_dir", lambda: tmp_path)
    monkeypatch.setattr(_timing, "_measure", lambda *arguments: measured.append(None) or measure(*arguments))
    shapes = (8192, 256), (256, 2048), (32, 64, 56, 56), (64, 64, 3, 3)
    arguments, reasons = tensors(*shapes, dtype=torch.bfloat16, device=cuda, requires_grad=True), []
    state = torch.cuda.get_rng_state()
    for _ in range(2):
        fused, report = compiled(function, force=False)
        sum(result.sum() for result in fused(*arguments)).backward()
        reasons.append([decision.reason for decision in report.decisions if "timed at" in decision.reason])
    assert reasons[0] == reasons[1] and len(measured) == len(reasons[0]) >= 2 and "failed" not in str(report)
    assert state.equal(torch.cuda.get_rng_state())
