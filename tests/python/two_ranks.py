"""One of two ranks on the CPU, for test_torch_rules.py."""

import os
import sys
import warnings

import pytest
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as collectives
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor, init_device_mesh

import evtc

dist.init_process_group("gloo", store=dist.FileStore(sys.argv[2], 2), rank=int(sys.argv[1]), world_size=2)
mesh = init_device_mesh("cpu", (2,))
torch.manual_seed(0)
a, b, bias = (torch.randint(-3, 4, shape).float() for shape in [(7, 8), (8, 8), (8,)])

layer = evtc.gemm("D = relu(accum + bias)")
summed = collectives.all_reduce(torch.cat([b, b]), "sum", mesh).chunk(2)[1]
assert layer(a, summed, bias=collectives.all_reduce(bias, "sum", mesh)).equal((2 * (a @ b + bias)).relu())

WHOLE = Replicate()
ENDS = "index(0, broadcast_to(0, (2,))) * 3 + 2"
# The program, the placements of A and B, and that of the result, or None if evtc must say that it gathers.
CASES = [
    ("D = relu(accum + bias)", WHOLE, WHOLE, WHOLE),
    ("D = relu(accum + bias)", Shard(0), WHOLE, Shard(0)),
    ("D = relu(accum + bias)", WHOLE, Shard(1), Shard(1)),
    ("D = relu(accum + bias)", Partial(), WHOLE, WHOLE),
    ("D = transpose(softmax(accum + bias))", Shard(0), WHOLE, Shard(1)),
    ("D = reshape(accum + bias, (size(0), 2, 4))[:, 1]", Shard(0), WHOLE, Shard(0)),
    ("D = relu(accum + bias)", Shard(1), Shard(0), None),
    ("D = softmax(accum + bias)", WHOLE, Shard(1), None),
    ("D = accum + bias + index(0)", Shard(0), WHOLE, None),
    ("D = (accum + bias) / size(0)", Shard(0), WHOLE, None),
    ("D = (accum + bias)[::-1]", Shard(0), WHOLE, None),
    ("D = (accum + bias) * random(7)", Shard(0), WHOLE, None),
    ("g, u = chunk(accum + bias, 2); D = g * u", WHOLE, Shard(1), None),
    ("D = accum + bias - bias[0]", WHOLE, Shard(1), None),
    ("D = A @ transpose(B) + bias", WHOLE, Shard(0), Shard(1)),
    ("D = A @ transpose(B) + bias", WHOLE, Shard(1), None),
    ("g, u = chunk(A @ concat((B, -B), dim=-1), 2); D = g * u + bias", Shard(0), WHOLE, Shard(0)),
    ("g, u = chunk(A @ concat((B, -B), dim=-1), 2); D = g * u + bias", WHOLE, Shard(1), None),
    ("D = transpose(A) @ A + B + bias", Shard(0), WHOLE, None),
    ("D = transpose(A) @ A + B + bias", Shard(1), WHOLE, None),
    ("D = A[cast(bias, i32) + 3] @ B + bias", Shard(0), WHOLE, None),
    ("D = (A[cast(bias, i32) + 3] @ B) * sum(bias)", WHOLE, Shard(1), Shard(1)),
    ("D = topk(accum + bias, 3)[0]", Shard(0), WHOLE, Shard(0)),
    ("D = topk(accum + bias, 3)[0]", WHOLE, Shard(1), None),
    ("D = accum + bias[index(-1) // 2]", WHOLE, Shard(1), None),
    ("D = (accum + bias)[:, cast(bias, i32) + 3]", WHOLE, Shard(1), None),
    (f"D = matmul(A, stack((B, -B)), offsets={ENDS}) * sum(bias)", Shard(0), WHOLE, None),
    (f"D = matmul(A, B[None], offsets=({ENDS})[1:]) + bias", WHOLE, Shard(1), Shard(1)),
    (f"D = matmul(A, B, offsets={ENDS}) + bias", Shard(0), WHOLE, Shard(1)),
    (f"D = matmul(A, B, offsets={ENDS}) + bias", Shard(1), Shard(0), None),
    ("D = matmul(transpose(A), A, offsets=cast(B[:, 0], i32) + 3) * B[..., None] + bias", WHOLE, Shard(0), None),
]
for text, *placements, expected in CASES:
    f, whole = evtc.gemm(text), [tensor.clone().requires_grad_() for tensor in (a, b, bias)]
    spread = [
        distribute_tensor(tensor, mesh, [how]).requires_grad_()
        for tensor, how in zip((a, b, bias), (*placements, WHOLE), strict=True)
    ]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = f(*spread[:2], bias=spread[2])
        again = []
        for mode in (torch.inference_mode, torch.no_grad):
            with mode():
                again.append(f(*spread[:2], bias=spread[2]).full_tensor())
    assert result.placements == (expected or WHOLE,), (text, result.placements)
    assert any("no sharding rule" in str(each.message) for each in caught) == (expected is None), text
    truth = f(*whole[:2], bias=whole[2])
    for each in (result.full_tensor(), truth):
        each.square().sum().backward()
    torch.testing.assert_close([result.full_tensor(), *again], [truth] * 3)
    torch.testing.assert_close([each.grad.full_tensor() for each in spread], [each.grad for each in whole])

spread = [distribute_tensor(tensor, mesh, [how]) for tensor, how in [(a, WHOLE), (b, Shard(1)), (bias, Shard(0))]]
compiled = torch.compile(lambda a, b, bias: layer(a, b, bias=bias), backend="aot_eager", fullgraph=True)
assert compiled(*spread).full_tensor().equal((a @ b + bias).relu())
cache, slots = (distribute_tensor(tensor, mesh, [WHOLE]) for tensor in (torch.zeros(9, 8), torch.arange(7)))
for mode in (torch.enable_grad, torch.inference_mode):
    with mode(), pytest.raises(evtc.Error, match="'Cache' is written only in part, which evtc cannot do with DTensors"):
        evtc.gemm("Cache[slots] = accum")(*spread[:2], slots=slots, Cache=cache)
for operands, out in [(spread[:2], torch.empty(7, 8)), ((a, b), distribute_tensor(torch.empty(7, 8), mesh, [WHOLE]))]:
    with torch.no_grad(), pytest.raises(evtc.Error, match="must be a DTensor if the inputs are, and only then"):
        layer(*operands, bias=1.0, out=out)
dist.barrier()
# The mesh keeps Gloo's threads alive, and one that frees a tensor while Python shuts down aborts the process.
os._exit(0)
