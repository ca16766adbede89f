"""Products with offsets: groups of rows, and groups along k."""

import numpy as np
import pytest

import evtc

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
from torch_language import groups_of_rows, matmul  # noqa: E402


@evtc.gemm
def by_rows(A, B, ends, rows, bias):
    accum = evtc.matmul(A[rows], B, offsets=ends)
    return evtc.relu(accum + bias[evtc.group_index()]) * accum


def by_rows_in_pytorch(a, b, ends, rows, bias):
    accum = matmul(a[rows], b, ends)
    return (accum + bias[groups_of_rows(ends, len(rows))]).relu() * accum


@evtc.gemm
def along_k(A, B, ends, rows, bias):
    return evtc.matmul(evtc.transpose(A[rows]), B, offsets=ends) * bias[:, None]


def along_k_in_pytorch(a, b, ends, rows, bias):
    return matmul(a[rows].T, b, ends) * bias[:, None]


KINDS = {"rows": (by_rows, by_rows_in_pytorch), "k": (along_k, along_k_in_pytorch)}


@pytest.fixture(params=KINDS)
def kind(request):
    torch.compiler.reset()
    return request.param


@pytest.fixture
def arguments(kind, integers, place):
    def make(ends=(2, 2, 7), count=9, tokens=5, k=8, n=16):
        shapes = [(tokens, k), (len(ends), k, n) if kind == "rows" else (count, n), (len(ends), n)]
        a, b, bias = (integers(*shape, on=place).float().requires_grad_() for shape in shapes)
        return a, b, torch.tensor(ends, device=place), torch.arange(count, device=place) * 2 % tokens, bias

    return make


def require_same(found, expected, arguments):
    leaves = [each for each in arguments if each.requires_grad]
    seed = (torch.arange(expected.numel(), device=found.device) % 3).view(expected.shape).to(expected.dtype)
    gradients = [torch.autograd.grad(each, leaves, seed) for each in (found, expected)]
    torch.testing.assert_close((found, gradients[0]), (expected, gradients[1]), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("ends", "count"),
    [((2, 2, 7), 9), ((9,), 9), ((0, 0), 9), ((0, 9, 9), 9), ((-4, 6, 3, 2**40, 8), 9), ((0, 3), 0), ((1, 1), 1)],
)
def test_results_and_gradients(kind, arguments, ends, count):
    given = arguments(ends, count)
    require_same(*(function(*given) for function in KINDS[kind]), given)


def test_the_kernels_on_the_simulator(kind, arguments):
    ours, theirs = KINDS[kind]
    given = [each.cpu() for each in arguments((70, 70, 201), 210)]
    require_same(ours(*given, options={"device": "sim"}), theirs(*given), given)


def test_numpy_arrays(kind, arguments):
    given = [each.detach().cpu() for each in arguments()]
    found, expected = KINDS[kind][0](*(each.numpy() for each in given)), KINDS[kind][1](*given)
    assert isinstance(found, np.ndarray) and np.array_equal(found, expected)


def test_what_lies_past_the_last_offset_reaches_no_gradient(kind, integers, place):
    a, b = integers(6, 8, on=place), integers(*((3, 8, 8) if kind == "rows" else (6, 8)), on=place)
    ends = torch.tensor([1, 1, 4], dtype=torch.int32, device=place)
    seed = integers(*((6, 8) if kind == "rows" else (3, 8, 8)), on=place)
    a[4:] = (seed if kind == "rows" else b)[4:] = torch.nan
    leaves = a.requires_grad_(), b.requires_grad_()
    left = a if kind == "rows" else a.T
    found = torch.autograd.grad(evtc.gemm("D = matmul(A, B, offsets=ends)")(left, b, ends=ends), leaves, seed)
    torch.testing.assert_close(found, torch.autograd.grad(matmul(left, b, ends), leaves, seed), rtol=0, atol=0)
    assert not found[0][4:].any() and not (found[1][1] if kind == "rows" else found[1][4:]).any()


def test_weights_get_gradients_in_their_own_layout(integers):
    a, b = integers(6, 8), integers(2, 16, 8).requires_grad_()
    result = evtc.gemm("D = matmul(A, B, offsets=ends)")(a, b.mT, ends=torch.tensor([2, 6]))
    assert torch.autograd.grad(result.sum(), b)[0].is_contiguous()


def test_one_graph_and_its_gradient_serve_all_sizes(kind, arguments):
    from torch._dynamo.testing import CompileCounterWithBackend

    ours, theirs = KINDS[kind]
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda *all: ours(*all), backend=counter, fullgraph=True, dynamic=True)
    for sizes in [((2, 2, 7), 9, 5, 8, 16), ((0, 4, 5, 13), 13, 7, 6, 10), ((3, 1), 4, 11, 5, 3)]:
        given = arguments(*sizes)
        require_same(compiled(*given), theirs(*given), given)
    assert counter.frame_count == 1


def test_the_host_reads_no_offsets(kind, arguments):
    ours, theirs = KINDS[kind]
    given = [each.detach().to("meta").requires_grad_(each.requires_grad) for each in arguments()]
    result = ours(*given)
    result.sum().backward()
    assert result.shape == theirs(*arguments()).shape and given[1].grad.shape == given[1].shape


def test_autocast_casts_the_operands_alone(kind, arguments, place):
    ours, theirs = KINDS[kind]
    a, b, *rest = arguments()
    with torch.autocast(place, torch.bfloat16):
        found = ours(a * (1 + 2**-10), b * (1 + 2**-10), *rest, options={"types": {"D": "f32"}})
        signature = ours.explain(a, b, *rest)
    assert found.equal(theirs(a, b, *rest)) and "ends: i64" in signature and "bias: f32" in signature


def test_prepared_weights_meet_any_offsets(kind, arguments):
    ours, theirs = KINDS[kind]
    a, b, ends, rows, bias = arguments()
    layer = ours.prepare(B=b)
    for each in (ends, ends + 1):
        require_same(layer(a, ends=each, rows=rows, bias=bias), theirs(a, b.detach(), each, rows, bias), (a, bias))


@pytest.mark.parametrize(
    ("ends", "cause"),
    [
        (torch.tensor([0, 2, 4]), "'ends' has 3 offsets, but the second operand has 2"),
        (torch.tensor([2.0, 4.0]), "offsets are integers, but 'ends' is f32"),
        (torch.tensor([[2, 4]]), r"'ends' has the shape \(1, 2\)"),
        ([2, 4], "'ends' must be an array"),
    ],
)
def test_unsuitable_offsets_are_refused_by_name(integers, ends, cause):
    with pytest.raises(evtc.Error, match=cause):
        evtc.gemm("D = matmul(A, B, offsets=ends)")(integers(4, 8), integers(2, 8, 8), ends=ends)


def test_a_cuda_graph_follows_the_offsets(cuda, integers):
    f, graph = evtc.gemm("D = matmul(A, B, offsets=ends)"), torch.cuda.CUDAGraph()
    a, b, ends = integers(300, 64, on=cuda), integers(3, 64, 64, on=cuda), torch.tensor([100, 200, 300], device=cuda)
    f(a, b, ends=ends)
    with torch.cuda.graph(graph):
        result = f(a, b, ends=ends)
    ends.copy_(torch.tensor([0, 7, 290]))
    graph.replay()
    assert result.equal(matmul(a, b, ends))
