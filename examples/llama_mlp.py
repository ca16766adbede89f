"""Llama's feed-forward layer, split across ranks: torchrun --nproc-per-node 8 examples/llama_mlp.py

Each rank holds a slice of the hidden units. SwiGLU is fused into its first product, and one all-reduce adds up the
results of the second.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.functional import linear, silu

import evtc


@evtc.gemm
def swiglu(accum: evtc.Value) -> evtc.Value:
    gate, up = evtc.chunk(accum, 2)
    return evtc.silu(gate) * up


# The ranks' shares stay in f32 until they have been added.
project = evtc.gemm("D: f32 = accum")


class ShardedMlp:
    def __init__(self, gate: torch.Tensor, up: torch.Tensor, down: torch.Tensor) -> None:
        rank, ranks = dist.get_rank(), dist.get_world_size()
        self.gate_up = torch.cat([gate.chunk(ranks)[rank], up.chunk(ranks)[rank]])
        self.down = down.chunk(ranks, dim=1)[rank].contiguous()

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        y = project(swiglu(x, self.gate_up.T), self.down.T)
        dist.all_reduce(y)
        return y.to(x.dtype)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--small", action="store_true")
    arguments = parser.parse_args()
    tokens, width, hidden = (48, 64, 256) if arguments.small else (2048, 4096, 14336)
    if arguments.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if arguments.device == "cuda" else "gloo")

    torch.manual_seed(0)  # every rank draws the same layer
    x = torch.randn(tokens, width, device=arguments.device).bfloat16()
    gate, up, down = (
        (torch.randn(rows, columns, device=arguments.device) / columns**0.5).bfloat16()
        for rows, columns in ((hidden, width), (hidden, width), (width, hidden))
    )
    y = ShardedMlp(gate, up, down)(x)

    x, gate, up, down = x.float(), gate.float(), up.float(), down.float()
    torch.testing.assert_close(y.float(), linear(silu(linear(x, gate)) * linear(x, up), down), rtol=2**-7, atol=2**-6)
    if dist.get_rank() == 0:
        print(f"{dist.get_world_size()} ranks on {dist.get_backend()}: agrees with PyTorch")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
