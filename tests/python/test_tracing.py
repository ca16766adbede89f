"""The torch.library operator."""

import itertools
import json
import sys
import threading

import pytest

import evtc

residual = evtc.gemm("D = relu(accum + alpha) + C")
block = evtc.conv("D = relu(accum + bias); pooled = mean(D, dim=(1, 2))", stride=2, padding=1, channels="first")


@evtc.gemm
def gated(accum, scale=2.0):
    gate, up = evtc.chunk(accum, 2)
    D = evtc.relu(gate) * up * scale
    total = evtc.sum(accum, dim=-1)
    return D, total


@pytest.fixture(autouse=True)
def fresh_compiler(torch):
    torch.compiler.reset()


@pytest.mark.parametrize(
    ("text", "options", "shapes"),
    [
        ("D = relu(accum + alpha) + C", {}, [(40, 64), (64, 48), (40, 48)]),
        ("D = concat((accum, C))[1:, ::2]; S = sum(accum * alpha)", {}, [(40, 64), (64, 48), (3, 48)]),
        ("D = alpha * accum + C", {"kind": "fprop", "channels": "first"}, [(2, 8, 7, 6), (16, 8, 3, 3), (16,)]),
    ],
    ids=["gemm", "layout", "conv"],
)
def test_opcheck(torch, integers, place, text, options, shapes):
    import evtc.torch_op  # noqa: F401

    tensors = [integers(*shape, on=place) for shape in shapes]
    torch.library.opcheck(torch.ops.evtc.run.default, (json.dumps([text, options]), "A B C alpha", tensors, [1.5]))


def test_fullgraph_with_the_default_backend(torch, integers, place):
    def model(x, w, c, alpha):
        d, total = gated(residual(x + 1, w.T, alpha=alpha, C=c).clamp(0, 1), w)
        return d.float() + total[:, None]

    compiled = torch.compile(model, fullgraph=True)
    for rows, alpha in [(40, 1.0), (24, 2.0)]:
        arguments = integers(rows, 64, on=place), integers(48, 64, on=place), integers(rows, 48, on=place), alpha
        assert compiled(*arguments).equal(model(*arguments))


def counting_backend(graphs):
    def backend(graph, examples):
        graphs.append(graph)
        return graph.forward

    return backend


def test_one_graph_serves_all_sizes(torch, integers):
    def model(x, w, bias, a, b):
        d, pooled = block(x, w, bias=bias)
        halved, _ = gated(a, b)
        return d, pooled, halved, torch.zeros(d.shape), torch.zeros(pooled.shape), torch.zeros(halved.shape)

    graphs = []
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=counting_backend(graphs))
    for more in (0, 1, 6):
        arguments = integers(2 + more, 8, 9 + more, 12), integers(16, 8, 3, 3), integers(16)
        arguments += integers(20 + more, 24), integers(24, 40 + 2 * more)
        torch.testing.assert_close(compiled(*arguments), model(*arguments), rtol=0, atol=0)
    assert len(graphs) == 1


def test_tracing_while_another_thread_imports(torch, integers, monkeypatch):
    a, done = integers(8, 8), threading.Event()
    torch.compile(lambda a: gated(a, a), backend="eager")(a)  # PyTorch's own imports go through the modules too

    def import_modules():
        for number in itertools.takewhile(lambda _: not done.wait(0.001), itertools.count()):
            monkeypatch.setitem(sys.modules, f"imported_{number}", json)

    importer = threading.Thread(target=import_modules)
    importer.start()
    try:
        result = torch.compile(lambda a: gated(-a, a), fullgraph=True, backend="eager")(a)
    finally:
        done.set()
        importer.join()
    torch.testing.assert_close(result, gated(-a, a))


def test_a_size_that_depends_on_data(torch, integers):
    def model(x, w):
        return gated(x[x[:, 0] > 0], w)

    x, w = integers(40, 16), integers(16, 24)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(x, w), model(x, w))


def test_out_options_and_changing_integers(torch, integers):
    dropout = evtc.gemm("D = where(random(seed) < 0.5, accum, 0.0)")

    def model(a, b, d, seed):
        dropout(a, b, seed=seed, out={"D": d})
        return dropout(a, b, seed=seed, options={"types": {"D": "i8"}})

    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    a, b, d = integers(8, 16), integers(16, 24), torch.empty(8, 24)
    for seed in range(12):  # more than PyTorch would recompile for
        result = compiled(a, b, d, seed)
        assert result.dtype == torch.int8 and result.equal(d) and d.equal(dropout(a, b, seed=seed))


def test_a_gradient_with_out_is_refused_when_compiled(torch, integers):
    a, d = integers(8, 8).requires_grad_(), integers(8, 4)
    with pytest.raises(evtc.Error, match="'B' requires a gradient"):
        torch.compile(lambda a: gated(a, a, out={"D": d}), backend="aot_eager")(a)
    torch.compiler.reset()
    with pytest.raises(Exception, match="'B' requires a gradient"):  # PyTorch wraps it
        torch.compile(lambda a: gated(a, a, out={"D": d}), backend="aot_eager", fullgraph=True)(a)


def test_meta_tensors_and_export(torch, integers):
    a, b = integers(8, 16), integers(16, 24)
    d, total = gated(a.to("meta"), b.to("meta"))
    assert (d.is_meta, d.shape, total.shape, total.dtype) == (True, (8, 12), (8,), torch.float32)

    class Model(torch.nn.Module):
        def forward(self, a, b):
            return gated(a, b)

    exported = torch.export.export(Model(), (a, b))
    assert "evtc.run" in str(exported.graph)
    torch.testing.assert_close(exported.module()(-a, b), gated(-a, b))
