#!/usr/bin/env python3
"""Checks, weighs and times evtc.nn.linear_cross_entropy with its gradients. Needs PyTorch, a GPU, and the package.

bench/linear_cross_entropy.py                          # the head of Llama 3 8B, against the targets
bench/linear_cross_entropy.py --quick --skip compiled
bench/linear_cross_entropy.py --tokens 32768 --size 2048 --words 50257
"""

import argparse
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from assembler import share_pytorchs_assembler
from expert_layers import Tensors, complaints
from expert_trials import peak_bytes
from norms import size
from run import require_gpu
from supervisor import Attempt, supervise
from timing import QUICK, THOROUGH, Lap, Method, median_call_times_us
from torch import Tensor
from torch.nn import functional

import evtc.nn

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


class Shape(NamedTuple):
    tokens: int
    size: int
    words: int


TARGET_SHAPE = Shape(8192, 4096, 128256)
TARGETS = {"evtc": (1.07, 3.5e9), "evtc-saving": (1.15, 1.6e9)}  # the time over the bare products', and the bytes
SAVING_MEMORY = 320 << 20
PEERS = ("eager", "compiled", "liger")
REFERENCE_TOKENS = 1024
LOSS_TOLERANCE = 2.0**-9  # PyTorch rounds each logit to bf16


@dataclass(frozen=True)
class Trial:
    contender: str
    status: str = "pending"  # then ok, wrong or failed
    note: str = ""
    time_us: float | None = None
    peak_bytes: int | None = None

    @property
    def key(self) -> str:
        return self.contender


class EagerLap(Lap):
    """For a contender that waits for the GPU, which no graph can capture."""

    def __init__(self, call: Callable[[], Tensors]) -> None:
        self.calls, self.last_result = [call], call()

    def replay(self) -> None:
        self.calls[0]()


def tensors_of(shape: Shape, device: str) -> Tensors:
    torch.manual_seed(0)
    normal = partial(torch.randn, dtype=torch.bfloat16, device=device)
    return {
        "input": normal(shape.tokens, shape.size).requires_grad_(),
        "weight": (normal(shape.words, shape.size) * (2 / shape.size**0.5)).requires_grad_(),
        "target": torch.randint(shape.words, (shape.tokens,), device=device),
    }


def with_pytorch(input: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    return functional.cross_entropy(functional.linear(input, weight).float(), target)


def loss_of(contender: str) -> Loss:
    if contender == "liger":
        liger: Loss = importlib.import_module("liger_kernel.transformers.functional").liger_fused_linear_cross_entropy
        return liger
    if contender == "compiled":
        compiled: Loss = torch.compile(with_pytorch, fullgraph=True, dynamic=False)
        return compiled
    if contender == "evtc-saving":
        return partial(evtc.nn.linear_cross_entropy, memory=SAVING_MEMORY)
    return with_pytorch if contender == "eager" else evtc.nn.linear_cross_entropy


def step(function: Loss, x: Tensors) -> Tensors:
    loss = function(x["input"], x["weight"], x["target"])
    d_input, d_weight = torch.autograd.grad(loss, [x["input"], x["weight"]])
    return {"loss": loss.detach(), "input": d_input, "weight": d_weight}


def bare_products(x: Tensors) -> Tensors:
    input, weight = x["input"].detach(), x["weight"].detach()
    logits = input @ weight.T
    return {"input": logits @ weight, "weight": logits.T @ input}


def reference(x: Tensors) -> Tensors:
    """In f32, a few tokens at a time."""
    input, weight = (x[name].detach().float().requires_grad_() for name in ("input", "weight"))
    loss = input.new_zeros(())
    for rows, target in zip(input.split(REFERENCE_TOKENS), x["target"].split(REFERENCE_TOKENS), strict=True):
        share = with_pytorch(rows, weight, target) * (len(rows) / len(input))
        torch.autograd.backward(share)
        loss += share.detach()
    assert input.grad is not None and weight.grad is not None
    return {"loss": loss, "input": input.grad, "weight": weight.grad}


def faults_of(expected: Tensors, found: Tensors) -> list[str]:
    faults = complaints({name: expected[name] for name in ("input", "weight")}, found)
    loss, right = float(found["loss"]), float(expected["loss"])
    return faults if abs(loss - right) <= LOSS_TOLERANCE * right else [f"the loss is {loss}, not {right}", *faults]


def measure(shape: Shape, method: Method, device: str, trials: list[Trial]) -> Iterator[Trial | Attempt]:
    yield Attempt(trials)
    if device == "cuda":
        torch.cuda.set_stream(torch.cuda.Stream())
    x = tensors_of(shape, device)
    expected = reference(x)
    settled: dict[Lap, Trial] = {}
    for trial in trials:
        yield Attempt([trial])
        is_bare = trial.contender == "bare"
        call = partial(bare_products, x) if is_bare else partial(step, loss_of(trial.contender), x)
        call()  # compiling may allocate
        peak = peak_bytes(call)
        torch.cuda.empty_cache()  # a graph has its own pool, and cannot take from the cache
        lap = EagerLap(call) if trial.contender == "liger" else Lap([call])
        faults = [] if is_bare else faults_of(expected, lap.last_result)
        settled[lap] = replace(trial, status="wrong" if faults else "ok", note="; ".join(faults), peak_bytes=peak)
    yield Attempt(trials)
    times = median_call_times_us(list(settled), method)
    yield from (replace(trial, time_us=times[lap]) for lap, trial in settled.items())


def report(trials: list[Trial], has_targets: bool) -> tuple[list[str], bool]:
    """The table, and whether all are right and evtc meets its targets."""
    bare = next(trial.time_us for trial in trials if trial.contender == "bare")
    lines, is_met = [f"{'':12}{'ms':>9}{'of bare':>9}{'peak, GB':>10}"], True
    for trial in trials:
        line = f"{trial.contender:12}"
        if trial.time_us and trial.peak_bytes and bare:
            line += f"{trial.time_us / 1000:9.2f}{trial.time_us / bare:9.3f}{trial.peak_bytes / 1e9:10.2f}"
            if has_targets and trial.contender in TARGETS:
                time, memory = TARGETS[trial.contender]
                meets = trial.time_us / bare <= time and trial.peak_bytes <= memory
                line += f"  {'meets' if meets else 'misses'} {time} at {memory / 1e9} GB"
                is_met &= meets
        lines.append(line if trial.status == "ok" else f"{line}  {trial.status}: {trial.note}")
    return lines, is_met and all(trial.status == "ok" for trial in trials)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in TARGET_SHAPE._asdict().items():
        parser.add_argument(f"--{name}", type=size, default=default, help=f"by default {default}")
    parser.add_argument("--skip", action="append", default=[], choices=PEERS, help="leave out a peer")
    parser.add_argument("--quick", action="store_true", help="3 rounds without rests")
    arguments = parser.parse_args()
    require_gpu(parser)
    share_pytorchs_assembler()
    peers = [peer for peer in PEERS if peer not in arguments.skip]
    if "liger" in peers and not importlib.util.find_spec("liger_kernel"):
        print("liger is left out: pip install liger-kernel", file=sys.stderr)
        peers.remove("liger")
    shape, method = Shape(arguments.tokens, arguments.size, arguments.words), QUICK if arguments.quick else THOROUGH
    wanted = [Trial(contender) for contender in ("bare", *TARGETS, *peers)]
    lines, is_met = report(list(supervise(partial(measure, shape, method, "cuda"), wanted)), shape == TARGET_SHAPE)
    print(*lines, sep="\n")
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
