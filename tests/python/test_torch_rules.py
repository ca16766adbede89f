"""A call behaves as PyTorch's own operators do."""

import io
import subprocess
import sys

import pytest

import evtc

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

layer = evtc.gemm("D = relu(alpha * accum + bias)")
plain = evtc.gemm("D = relu(accum + bias)")


@pytest.fixture
def given(integers, place):
    return integers(6, 8, on=place), integers(8, 16, on=place), integers(16, on=place)


def counted_compilations(function, backend="inductor"):
    from torch._dynamo.testing import CompileCounterWithBackend

    torch.compiler.reset()
    counter = CompileCounterWithBackend(backend)
    return torch.compile(function, backend=counter, fullgraph=True), counter


def test_jit_trace_records_the_operator(given):
    a, b, bias = given
    layer(a, b, bias=bias, alpha=2)  # which leaves a shortcut
    traced = torch.jit.trace(lambda a, b, bias: layer(a, b, bias=bias, alpha=2), given)
    assert traced(-a, b, bias).equal((-2 * a @ b + bias).relu())
    traced = torch.jit.trace(lambda a, d: plain(a, b, bias=bias, out=d), (a, a @ b))
    assert traced(-a, a @ b).equal((-a @ b + bias).relu())


@pytest.mark.parametrize("which", range(3))
def test_any_argument_may_be_a_subclass_or_have_no_memory(given, which):
    from torch.testing._internal.two_tensor import TwoTensor

    def call(tensor):
        a, b, bias = (tensor if place == which else each for place, each in enumerate(given))
        return plain(a, b, bias=bias), (a @ b + bias).relu()

    original = given[which]
    call(original)
    result, expected = call(TwoTensor(original, -original))
    assert result.a.equal(expected.a) and result.b.equal(expected.b)
    result, expected = call(original.as_subclass(type("Marked", (torch.Tensor,), {})))
    assert type(result) is type(expected) and result.equal(expected)
    assert torch.equal(*call(torch._efficientzerotensor(original.shape, dtype=original.dtype, device=original.device)))
    freed = torch.cat([original, original]).chunk(2)[1]
    freed.untyped_storage().resize_(0)
    for tensor, cause in [(freed, "not allocated"), (original.to("meta"), "is on")]:
        with pytest.raises(evtc.Error, match=cause):
            call(tensor)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_autocast_casts_the_operands(given, place, is_compiled):
    a, b, bias = (tensor.float().requires_grad_() for tensor in given)
    call = lambda a, b: plain(a, b, bias=bias)  # noqa: E731
    call = counted_compilations(call, "aot_eager")[0] if is_compiled else call
    with torch.no_grad():
        call(a, b)
    for left in (a, a.bfloat16()):
        with torch.autocast(place, torch.bfloat16):
            result, expected = call(left, b), torch.nn.functional.linear(left, b.T, bias).relu()
        torch.testing.assert_close(result, expected, rtol=0, atol=0)
        torch.testing.assert_close(*(torch.autograd.grad(each.sum(), (left, b, bias)) for each in (result, expected)))
    with torch.autocast(place, torch.bfloat16):
        assert plain(a, b, bias=bias, options={"dtype": "tf32"}).dtype == torch.float32


def twice(f, x, w):
    return f(f(x, w.T, C=1.0), w.T, C=1.0)


def kept_by_evtc(node):
    own = node.saved_tensors if "Evtc" in node.name() else ()
    return [*own, *(each for earlier, _ in node.next_functions if earlier for each in kept_by_evtc(earlier))]


@pytest.mark.parametrize(
    ("function", "elements"),
    [
        (twice, 2 * 48 + 64),  # both inputs, and one copy of the weight
        (lambda f, x, w: f(x, w, C=x), 64 + 48),  # the weight and accum
        (lambda f, x, w: f(y := w * 2, y, C=1.0), 64),
        (lambda *given: torch.utils.checkpoint.checkpoint(twice, *given, use_reentrant=False), None),
    ],
)
def test_autocast_keeps_no_second_copy_of_an_operand(function, elements, place):
    x, w = (torch.randint(-1, 2, shape, device=place).float().requires_grad_() for shape in [(6, 8), (8, 8)])
    with torch.autocast(place, torch.bfloat16):
        result, expected = (function(f, x, w) for f in (evtc.gemm("D = accum * C"), lambda a, b, C: a @ b * C))
    if elements:
        copies = (each for each in kept_by_evtc(result.grad_fn) if each is not None and each.dtype == torch.bfloat16)
        assert sum({each.data_ptr(): each.numel() for each in copies}.values()) == elements
    gradients = (torch.autograd.grad(each.sum(), (x, w), materialize_grads=True) for each in (result, expected))
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


def test_f64_is_read_only_as_asked(given):
    a, b, bias = given
    with pytest.raises(evtc.Error, match="'bias' is float64"):
        plain(a, b, bias=bias.double())
    assert plain(a, b, bias=bias.double(), options={"types": {"bias": "f32"}}).equal((a @ b + bias).relu())


class Model(torch.nn.Module):
    def forward(self, a, b, bias):
        return plain(a, b, bias=bias), evtc_mixed(a, b, bias=bias, alpha=0.5, count=3, flag=True)


evtc_mixed = evtc.gemm("D = where(flag, alpha * accum + count, bias)")


def test_an_exported_graph_is_saved_and_loaded(given):
    saved = io.BytesIO()
    torch.export.save(torch.export.export(Model(), given), saved)
    torch.testing.assert_close(torch.export.load(saved).module()(*given), Model()(*given))


def test_aot_inductor(given, tmp_path):
    path = torch._inductor.aoti_compile_and_package(
        torch.export.export(Model(), given), package_path=str(tmp_path / "m.pt2")
    )
    torch.testing.assert_close(torch._inductor.aoti_load_package(path)(*given), Model()(*given))


@pytest.mark.parametrize("values", [[step / 4 + 0.25 for step in range(12)], range(2, 14)])
def test_a_changing_number_compiles_twice(given, values):
    a, b, bias = given
    compiled, counter = counted_compilations(lambda a, alpha: layer(a, b, bias=bias, alpha=alpha))
    for alpha in values:
        assert compiled(a, alpha).equal((alpha * (a @ b) + bias).relu())
    assert counter.frame_count <= 2


@pytest.mark.parametrize(
    "text", ["D = sum(accum * accum)", "D = sum(exp(accum), dim=0)", "D = logsumexp(accum, dim=0)"]
)
def test_a_reduction_of_no_rows_has_zero_gradients(given, text):
    a, b = given[0][:0].requires_grad_(), given[1].requires_grad_()
    evtc.gemm(text)(a, b).sum().backward()
    assert a.grad.shape == a.shape and b.grad.equal(torch.zeros_like(b))


def test_flops_are_counted_from_the_first_call():
    script = """
import evtc, torch
from torch.utils.flop_counter import FlopCounterMode
def count(function, *shapes):
    with FlopCounterMode(display=False) as counter:
        function(*(torch.ones(shape, requires_grad=True) for shape in shapes)).sum().backward()
    return counter.get_total_flops()
assert count(evtc.gemm("D = relu(accum)"), (3, 6, 8), (8, 16)) == 3 * 2 * 3 * 6 * 8 * 16
shapes = (2, 4, 9, 9), (6, 4, 3, 3)
assert count(evtc.conv("D = accum", channels="first"), *shapes) == count(torch.conv2d, *shapes)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_meta_tensors_are_explained(integers):
    a, b, bias = integers(64, 64), integers(64, 64), integers(64)
    on_meta = {"A": a.to("meta"), "B": b.to("meta").requires_grad_(), "bias": bias.to("meta")}
    assert plain.explain(**on_meta) == plain.explain(a, b, bias=bias)
    assert "the gradient of B" in plain.explain_gradient(**on_meta)


def test_out_is_written_in_place_under_compile(given):
    from torch._inductor.utils import run_and_get_code

    a, b, bias = given
    both = evtc.gemm("C = C + accum; total = sum(accum, dim=1)")

    def function(a, d, column):
        plain(a, b, bias=bias, out=d)
        return both(a, b, C=d, out={"C": d})[1], both(a, b, C=d, out={"total": column})[0]

    d, column = torch.empty_like(a @ b), torch.empty(6, 1, device=a.device)
    (total, last), (code,) = run_and_get_code(counted_compilations(function)[0], a, d, column)
    expected = (a @ b + bias).relu() + a @ b
    torch.testing.assert_close(
        [d, total, column[:, 0], last], [expected, *[(a @ b).float().sum(1)] * 2, expected + a @ b]
    )
    assert "cpp_fused" not in code and "triton_poi" not in code and "copy_" not in code


@pytest.mark.parametrize("name", ["two_ranks", "backend_ranks"])
def test_dtensors_and_collectives_on_two_ranks(name, tmp_path):
    script = __file__.replace("test_torch_rules", name)
    ranks = [subprocess.Popen([sys.executable, script, str(rank), tmp_path / "store"]) for rank in range(2)]
    try:
        assert [rank.wait(240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def test_a_carve_out_is_left_alone(integers):
    a = integers(4096, 64)
    torch._C._set_sm_carveout_experimental(32)
    try:
        spared = evtc.gemm("D = accum").explain(a, a.T)
    finally:
        torch._C._set_sm_carveout_experimental(None)
    whole = evtc.gemm("D = accum").explain(a, a.T)
    assert spared == evtc.gemm("D = accum", spare_processors=32).explain(a, a.T) != whole


def test_a_green_context_runs_on_its_share(integers, cuda):
    from torch.cuda.green_contexts import GreenContext

    a, f = integers(4096, 64, on=cuda), evtc.gemm("D = accum; total = sum(accum, dim=0)")
    expected, green = f(a, a.T), GreenContext.create(num_sms=32, device_id=0)
    torch.cuda.synchronize()
    with torch.cuda.stream(green.Stream()):
        on_stream = f(a, a.T)
    green.set_context()
    try:
        explained, in_context = f.explain(a, a.T), f(a, a.T)
        torch.cuda.synchronize()
    finally:
        green.pop_context()
    torch.cuda.synchronize()
    torch.testing.assert_close([on_stream, in_context], [expected] * 2)
    assert " 32 blocks of" in explained
