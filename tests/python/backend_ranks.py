"""One of two CPU ranks that train a compiled block under tensor parallelism and FSDP2, for test_torch_rules.py."""

import copy
import os
import sys

import torch
import torch.distributed as dist
from backend_helpers import compiled, without_code_generation
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import evtc.backend

F = torch.nn.functional
HEAD, SIZE, WIDTH, WORDS = 16, 32, 128, 24


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.gate, self.up = (torch.nn.Linear(SIZE, WIDTH, bias=False) for _ in range(5))
        self.o, self.down = (torch.nn.Linear(WIDTH, SIZE, bias=False) for _ in range(2))
        self.norm, self.head = torch.nn.RMSNorm(SIZE), torch.nn.Linear(SIZE, WORDS)

    def forward(self, x, angles, labels):
        q, k, v = (layer(x).unflatten(-1, (-1, HEAD)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        q, k = (y * angles.cos() + torch.cat((-y[..., 8:], y[..., :8]), -1) * angles.sin() for y in (q, k))
        x = x + self.o(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        y = self.norm(x)
        x = x + self.down(F.silu(self.gate(y)) * self.up(y))
        return F.cross_entropy(self.head(x).flatten(0, 1), labels)


def split_by_tensor(block):
    plan = {name: ColwiseParallel() for name in ("q", "k", "v", "gate", "up")}
    return parallelize_module(block, mesh, plan | {"o": RowwiseParallel(), "down": RowwiseParallel()})


def trained(block, call):
    """The second step reads weights that the first has changed."""
    optimizer, results = torch.optim.SGD(block.parameters(), lr=0.5, foreach=False), []
    for _ in range(2):
        optimizer.zero_grad()
        x = batch[0].clone().requires_grad_()
        loss = call(x, *batch[1:])
        loss.backward()
        optimizer.step()
        gradients = (getattr(each.grad, "full_tensor", each.grad.clone)() for each in block.parameters())
        results += [loss.detach(), x.grad, *gradients]
    return results


rank = int(sys.argv[1])
dist.init_process_group("gloo", store=dist.FileStore(sys.argv[2], 2), rank=rank, world_size=2)
mesh = init_device_mesh("cpu", (2,))
backend = evtc.backend.compile_graph if "--inductor" in sys.argv else without_code_generation
torch.manual_seed(0)
original = Block()
for spread, seed in ((split_by_tensor, 1), (lambda block: fully_shard(block, mesh=mesh), 2 + rank)):
    torch.manual_seed(seed)
    batch = torch.randn(2, 5, SIZE), torch.randn(5, HEAD), torch.randint(WORDS, (10,))
    eager, fast = copy.deepcopy(original), copy.deepcopy(original)
    spread(eager), spread(fast)
    fast.forward, report = compiled(fast.forward, backend)
    torch.testing.assert_close(trained(fast, fast), trained(eager, eager))
    joins = [each.joined for each in report.decisions if each.joined.startswith("1")]
    assert all(each.taken for each in report.decisions), str(report)
    assert {"1 of 3 along n", "1 of 2 along n"} <= set(joins), str(report)
    assert spread is split_by_tensor or {"1 of 3 along k", "1 of 2 along k"} <= set(joins), str(report)
    assert {"cat", "cross_entropy"} <= {name for each in report.decisions for name in each.fused}, str(report)
dist.barrier()
os._exit(0)  # as in two_ranks.py
