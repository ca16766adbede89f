"""Operation.prepare."""

import pickle

import numpy as np
import pytest

import evtc

LAYER = "B = B * 2; D = relu(accum + bias) * alpha"


def test_later_changes_to_the_originals_are_not_seen(torch, integers, place):
    f, b, bias = evtc.gemm(LAYER), integers(37, 50, on=place), integers(50, on=place)
    layer = f.prepare(B=b, bias=bias, alpha=0.5)
    inputs = [integers(*shape, 37, on=place) for shape in [(20,), (20,), (300,), (4, 1), ()]]
    expected = [f(a, b, bias=bias, alpha=0.5) for a in inputs]
    b.zero_(), bias.fill_(torch.nan)
    for a, right in zip(inputs, expected, strict=True):
        assert torch.equal(layer(a), right) and torch.equal(layer.reference(a), right)


def test_a_may_be_prepared_and_a_layer_pickled():
    a, b = np.arange(12, dtype=np.float32).reshape(3, 4), np.arange(20, dtype=np.float32).reshape(4, 5)
    layer = pickle.loads(pickle.dumps(evtc.gemm("D = accum + alpha").prepare(A=a)))
    assert np.array_equal(layer(b, alpha=1), a @ b + 1) and np.array_equal(layer(B=b, alpha=2), a @ b + 2)


def test_a_convolution_gives_its_input_a_gradient(torch, integers, place):
    weight, x = integers(8, 3, 3, 3, on=place), integers(2, 3, 9, 9, on=place).requires_grad_()
    layer = evtc.conv("D = relu(accum)", channels="first", padding=1).prepare(B=weight.requires_grad_())
    expected = torch.nn.functional.conv2d(x.float(), weight.float(), padding=1).relu()
    (right,) = torch.autograd.grad(expected.sum(), x)
    layer(x).sum().backward()
    assert torch.equal(x.grad, right) and weight.grad is None


def test_a_layer_may_be_compiled(torch, integers):
    a, b = integers(5, 8), integers(8, 6)
    layer = evtc.gemm("D = relu(accum)").prepare(B=b)
    assert torch.equal(torch.compile(lambda x: layer(x), backend="aot_eager", fullgraph=True)(a), (a @ b).relu())


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_layer_may_be_captured(torch, integers, cuda, is_warm):
    a, b = integers(1024, 2048, on=cuda).float(), integers(2048, 2048, on=cuda).float()
    layer, graph = evtc.gemm("D = accum").prepare(B=b), torch.cuda.CUDAGraph()
    if is_warm:
        layer(a)
    with torch.cuda.graph(graph):
        result = layer(a)
    a.neg_()
    graph.replay()
    assert torch.equal(result.double(), a.double() @ b.double())
    assert "(once, and it is kept)" in layer.explain(a)


@pytest.mark.parametrize(
    ("cause", "call"),
    [
        ("no input named 'bais'; did you mean 'bias'", lambda f, x: f.prepare(bais=x)),
        ("'B' must be an array", lambda f, x: f.prepare(B=[1])),
        ("'B' was prepared", lambda f, x: f.prepare(B=x)(x, B=x, bias=x[0], alpha=1)),
        ("only A may go by position", lambda f, x: f.prepare(B=x)(x, x, bias=x[0], alpha=1)),
        ("'bias' is missing", lambda f, x: f.prepare(B=x)(x, alpha=1)),
    ],
)
def test_mistakes_are_named(cause, call):
    with pytest.raises(evtc.Error, match=cause):
        call(evtc.gemm(LAYER), np.ones((4, 4), np.float16))
