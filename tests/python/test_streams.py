"""What only a GPU shows: streams, graphs and allocators."""

import threading

import pytest

import evtc

PROGRAM = "D = alpha * accum + C; total = sum(D, dim=0)"  # the sum spans tiles, so it needs workspace
LONG_CYCLES = 1 << 29


@pytest.fixture
def arguments(torch, integers, cuda):
    shapes = {"A": (600, 64), "B": (64, 48), "C": (600, 48)}
    return {name: integers(*shape, on=cuda) for name, shape in shapes.items()} | {"alpha": torch.ones((), device=cuda)}


def is_right(outputs, A, B, C, alpha):
    expected = alpha * (A @ B) + C
    return outputs[0].equal(expected) and outputs[1].equal(expected.float().sum(0))


def test_cuda_current_stream_without_synchronising(torch, arguments):
    f, stream = evtc.gemm(PROGRAM), torch.cuda.Stream()
    f(**arguments)
    arguments["C"].neg_()
    torch.cuda.synchronize()
    for operation in (f, evtc.gemm(PROGRAM)):  # a repeated call, and a first one
        with torch.cuda.stream(stream):
            torch.cuda._sleep(LONG_CYCLES)
            arguments["C"].neg_()  # a launch on any other stream would come before this
            outputs = operation(**arguments)
            assert operation is not f or not stream.query()
            assert is_right(outputs, **arguments)


@pytest.mark.parametrize("is_warm", [True, False])
def test_cuda_graph_reads_new_values(torch, arguments, is_warm):
    f, graph = evtc.gemm(PROGRAM + ("" if is_warm else " + 0.0")), torch.cuda.CUDAGraph()
    if is_warm:
        f(**arguments)
    with torch.cuda.graph(graph):
        outputs = f(**arguments)
    for alpha in (2, -1):
        arguments["alpha"].fill_(alpha)
        arguments["A"].neg_()
        graph.replay()
        assert is_right(outputs, **arguments)


def test_cuda_graphs_of_torch_compile(torch, arguments):
    f = evtc.gemm(PROGRAM)
    compiled = torch.compile(lambda **given: f(**given), fullgraph=True, mode="reduce-overhead")
    for alpha in range(4):
        arguments["alpha"].fill_(alpha)
        assert is_right(compiled(**arguments), **arguments)


def test_cuda_workspace_comes_from_pytorch_and_goes_back(torch, arguments):
    f = evtc.gemm(PROGRAM, split_k=2, split_k_mode="parallel")
    out = f(**arguments)
    for _ in range(3):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        f(**arguments, out=out)
        assert torch.cuda.memory_allocated() == before < torch.cuda.max_memory_allocated()
    assert is_right(out, **arguments)


def test_cuda_thread_without_a_context(arguments):
    f, results = evtc.gemm(PROGRAM), []
    for _ in range(2):
        thread = threading.Thread(target=lambda: results.append(f(**arguments)))
        thread.start()
        thread.join()
    assert [is_right(outputs, **arguments) for outputs in results] == [True, True]


def test_cuda_and_host_tensors_do_not_mix(arguments):
    f = evtc.gemm(PROGRAM)
    f(**arguments)
    with pytest.raises(evtc.Error, match="'C' is on the host, but 'A' is on GPU 0"):
        f(**arguments | {"C": arguments["C"].cpu()})
    on_host = {name: tensor.cpu() for name, tensor in arguments.items()}
    assert is_right(f(**on_host, options={"device": "cuda"}), **on_host)


def test_cuda_second_gpu(torch, arguments):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    f, moved = evtc.gemm(PROGRAM), {name: tensor.to("cuda:1") for name, tensor in arguments.items()}
    for given in (arguments, moved, moved, arguments):
        assert is_right(f(**given), **given) and torch.cuda.current_device() == 0
