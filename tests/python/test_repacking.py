"""Prepared quantised weights are held once, in the layout that the mainloop reads.

On the host that takes device="sim". Most tests then only plan and interpret, which compiles nothing.
"""

import copy
import pickle
import weakref
from functools import partial

import numpy as np
import pytest

import evtc

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

import checkpoints  # noqa: E402
from checkpoints import WRITERS, activations  # noqa: E402
from test_quantized_experts import both  # noqa: E402
from test_quantized_linear import K, N, require_agreement, shard  # noqa: E402

SIM = {"device": "sim"}
INT4 = """B: i32[k // 8, n]
W = cast((unpack(B, u4, dim=0) - 8) * repeat(scale, 128, dim=0)[: size(-1, A)], f16)
D: f32 = relu(A @ W + bias)"""


def held_bytes(*prepared):
    return sum(array.nbytes for each in prepared for array in each._held.fixed.values())


def int4(integers, place="cpu", n=24, k=200):
    codes = torch.randint(-(2**31), 2**31, (k // 8, n), dtype=torch.int32, generator=torch.Generator().manual_seed(1))
    return {"B": codes.to(place), "scale": integers(n, -(-k // 128), on=place).T, "bias": integers(n, on=place)}


def repacked(text, x, **fixed):
    """As after a first call."""
    layer = evtc.gemm(text).prepare(**fixed)
    layer._repack(x, options=SIM)
    assert "'B' is repacked, and read in place" in layer.explain(x)
    return layer


@pytest.mark.parametrize(
    "write",
    [
        lambda: shard(checkpoints.gptq(32, 7424, version=2, group_size=128), 16, 7392),
        lambda: checkpoints.gptq(32, 2880, bits=8, symmetric=True, group_size=64),
        lambda: checkpoints.awq(16, 2880),
        lambda: checkpoints.compressed_tensors(16, 2880, symmetric=False, group_size=64),
        lambda: checkpoints.compressed_tensors(16, 2880, bits=8, symmetric=False),
        lambda: checkpoints.mxfp4(16, 2880),
        lambda: checkpoints.nvfp4_modelopt(16, 7392),
    ],
    ids=["gptq", "gptq 8 bits", "awq", "compressed-tensors", "8 bits", "mxfp4", "nvfp4"],
)
def test_a_layer_holds_its_checkpoint_once(write):
    checkpoint = write()
    layer, plain = checkpoint.layer(options=SIM), checkpoint.layer()
    x = activations(2, layer.in_features, dtype=layer.dtype)
    size = sum(tensor.nbytes for name, tensor in checkpoint.tensors.items() if name != "g_idx")
    text = layer.explain(x)
    assert held_bytes(*layer._prepared) <= 1.05 * size and "'B' is repacked" in text and "packs" not in text
    assert layer._prepared[0].reference(x).equal(plain(x))


@pytest.mark.parametrize("name", ["awq", "mxfp4"])
def test_experts_hold_their_checkpoint_once(name):
    experts, _ = both(name, dtype=torch.half, options=SIM)
    for which, (prepared, k) in enumerate(zip(experts._prepared, experts._depths, strict=True)):
        text = prepared.explain(**experts._examples(which, torch.empty(1, k, dtype=torch.half)))
        assert "'B' is repacked, and read in place" in text and "packs" not in text


def test_a_repacked_layer_is_compiled_with_its_gradient():
    compiled = partial(torch.compile, backend="aot_eager", fullgraph=True)
    require_agreement(WRITERS["awq"](N, K), (5,), torch.bfloat16, wrap=compiled, options=SIM)


def test_a_moved_or_copied_layer_is_repacked_from_its_originals():
    checkpoint, x = WRITERS["gptq act-order"](32, 160), activations(3, 160, dtype=torch.half)
    layer, expected = checkpoint.layer(options=SIM), checkpoint.layer()(x)
    for each in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), layer.float().half()):
        assert "read in place" in each.explain(x) and each._prepared[0].reference(x).equal(expected)


def test_the_first_call_frees_the_copy_and_every_method_still_works(integers, place):
    f, fixed = evtc.gemm(INT4, device="sim" if place == "cpu" else "cuda"), int4(integers, place)
    layer, x = f.prepare(**fixed), integers(5, 200, on=place)
    plain, expected = weakref.ref(layer._held.fixed["B"]), f.reference(x, **fixed)
    assert layer(x).equal(expected) and plain() is None and layer.reference(x).equal(expected)
    assert layer.check(x) and "repacked" not in repr(layer)
    for shape in [(), (300,), (2, 7)]:
        assert "packs" not in layer.explain(integers(*shape, 200, on=place))
    assert layer(x, options={"mainloop": "mma.sync"}).equal(expected)
    for name, original in pickle.loads(pickle.dumps(layer))._held.fixed.items():
        assert original.equal(fixed[name]) and original.stride() == fixed[name].stride()


def test_the_inputs_gradient_and_a_compiled_call(integers):
    fixed, x = int4(integers), integers(5, 200).requires_grad_()
    layer, expected = repacked(INT4, x, **fixed), evtc.gemm(INT4)(x, **fixed)
    (right,) = torch.autograd.grad(expected.sum(), x)
    for call in (layer, torch.compile(lambda rows: layer(rows), backend="aot_eager", fullgraph=True)):
        found = call(x)
        assert found.equal(expected) and torch.autograd.grad(found.sum(), x)[0].equal(right)


def test_copies_that_a_graph_has_seen_stay(integers):
    x, layer = integers(5, 200), evtc.gemm(INT4).prepare(**int4(integers))
    plain = layer._held.fixed["B"]
    torch.compile(lambda rows: layer(rows), backend="aot_eager", fullgraph=True)(x)
    layer._repack(x, options=SIM)
    assert layer._held.fixed["B"] is plain


def test_a_tensor_of_4_bit_elements(integers):
    text, x = "D: f32 = A @ cast(B, f16)", integers(5, 200)
    codes = int4(integers)["B"].T.contiguous().view(torch.uint8).view(torch.float4_e2m1fn_x2).T
    layer = repacked(text, x, B=codes)
    assert layer(x).equal(evtc.gemm(text)(x, codes))
    assert layer._originals()["B"].T.view(torch.uint8).equal(codes.T.view(torch.uint8))


def test_numpy_arrays_and_a_second_use_of_the_codes():
    random = np.random.default_rng(0)
    text, b = "D: f32 = A @ cast(B, f16) + sum(B, dim=0)", random.integers(-128, 128, (19, 131), np.int8).T
    x = random.integers(-2, 3, (3, 131)).astype(np.float16)
    layer = repacked(text, x, B=b)
    for each in (layer, pickle.loads(pickle.dumps(layer))):
        assert np.array_equal(each(x), x.astype(float) @ b + b.sum(0))


@pytest.mark.parametrize(
    "codes",
    ["unpack(B, u4, dim=0)[8:]", "unpack(B, u4, dim=0)[:-8]", "unpack(B[1:] + 1, u4, dim=0)", "repeat(B8, 2, dim=0)"],
)
def test_what_is_no_mere_move_keeps_its_copy(integers, codes):
    text = f"D = A @ cast({codes.replace('B8', 'unpack(B, u8, dim=0)[4:]')}, f16)"
    layer = evtc.gemm(text).prepare(B=int4(integers)["B"])
    layer._repack(integers(5, 192), options=SIM)
    assert "the mainloop decodes" in layer.explain(integers(5, 192)) and not layer._held.repackings


def test_another_programs_layout_is_not_read_in_place(integers):
    codes, x = int4(integers, n=128, k=128)["B"], integers(5, 128)
    operation, fixed, _ = repacked("D = A @ cast(unpack(B, u4, dim=0), f16)", x, B=codes)._held
    other = evtc.gemm("D: f32 = A @ cast(transpose(unpack(B, u4, dim=0)), f16)")
    options = {"repacked": operation._options["repacked"]}
    assert "read in place" not in other.explain(x, **fixed, options=options)
    assert other(x, **fixed, options=options).equal(other(x, codes))
    with pytest.raises(evtc.Error, match=r"'B' is i32 of shape \(16, 128\), but must be u8 of shape \(8192,?\)"):
        other(x, codes, options=options)
    for damaged in (options["repacked"][:-2], options["repacked"] + "1", "B,1"):
        with pytest.raises(evtc.Error, match=r"the layout in which 'B' is repacked is damaged|'B' is u8 of shape"):
            other(x, **fixed, options={"repacked": damaged})


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_cuda_graph_reads_no_freed_memory(integers, cuda, is_warm):
    fixed, x, graph = int4(integers, cuda, 512, 1024), integers(8, 1024, on=cuda), torch.cuda.CUDAGraph()
    layer, expected = evtc.gemm(INT4).prepare(**fixed), evtc.gemm(INT4)(x, **fixed)
    if is_warm:
        layer(x)
    with torch.cuda.graph(graph):
        result = layer(x)
    assert layer(x).equal(expected)
    litter = [torch.full_like(fixed["B"], -1) for _ in range(8)]
    graph.replay()
    assert result.equal(expected) and litter


def test_on_cuda_a_layer_takes_no_more_than_its_checkpoint(cuda):
    checkpoint = checkpoints.mxfp4(2880, 2880)
    before = torch.cuda.memory_stats()["requested_bytes.all.current"] if torch.cuda.is_initialized() else 0
    layer = checkpoint.layer().to(cuda)
    held = torch.cuda.memory_stats()["requested_bytes.all.current"] - before
    assert held <= 1.05 * sum(tensor.nbytes for tensor in checkpoint.tensors.values())
    assert "kept" not in layer.explain(activations(16, 2880, dtype=layer.dtype, place=cuda))
