"""Each workload again, in plain PyTorch. A function takes the product and the inputs, with floats as f64.

The product may be a slab of the whole, which begins at `start`, among the inputs, on the first axis.
"""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace as Inputs

import torch
from shapes import PLAIN_PROGRAM, SILU_PROGRAM, SWIGLU_PROGRAM
from torch import Tensor
from torch.nn import functional

DROPOUT_RATE = 0.1


@dataclass(frozen=True)
class IndexOfSmallest:
    """Stands for an argmin over the last dimension, where rounding may decide between near ties."""

    scores: Tensor


Outputs = dict[str, Tensor | IndexOfSmallest]


def philox_uniform(seed: int, like: Tensor, offset: int) -> Tensor:
    low_bits = 0xFFFFFFFF
    counter = torch.arange(offset // 4, (offset + like.numel() + 3) // 4, device=like.device)
    words = [counter & low_bits, counter >> 32, torch.zeros_like(counter), torch.zeros_like(counter)]
    for step in range(10):
        key = (seed + step * 0x9E3779B9) & low_bits, (step * 0xBB67AE85) & low_bits
        first, second = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        words = [(second >> 32) ^ words[1] ^ key[0], second, (first >> 32) ^ words[3] ^ key[1], first]
        words = [word & low_bits for word in words]
    top_bits = torch.stack(words, dim=-1).flatten()[offset % 4 :][: like.numel()] >> 8
    return top_bits.reshape(like.shape).double() * 2.0**-24


def attention_scores(accum: Tensor, x: Inputs) -> Outputs:
    first_query = x.start if accum.dim() == 2 else 0
    future = torch.ones(accum.shape[-2:], dtype=torch.bool, device=accum.device).triu(1 + first_query)
    return {"D": (30 * torch.tanh(accum * x.alpha / 30)).masked_fill(future, -torch.inf)}


def biased_relu(accum: Tensor, x: Inputs) -> Outputs:
    return {"D": torch.relu(accum + x.bias)}


def conv_statistics(accum: Tensor, x: Inputs) -> Outputs:
    pixels = accum.flatten(end_dim=-2)
    return {"D": accum, "total": pixels.sum(dim=0), "squares": pixels.square().sum(dim=0)}


def dropout_residual(accum: Tensor, x: Inputs, kept: Tensor | None = None) -> Outputs:
    if kept is None:
        kept = philox_uniform(int(x.seed), accum, x.start * accum[0].numel()) >= DROPOUT_RATE
    return {"D": kept * (accum + x.bias) / (1 - DROPOUT_RATE) + x.C}


def mlp_dgelu(accum: Tensor, x: Inputs) -> Outputs:
    gradient = torch.ops.aten.gelu_backward(accum, x.Z, approximate="tanh")
    return {"D": gradient, "dbias": gradient.sum(dim=0)}


def mlp_gelu(accum: Tensor, x: Inputs) -> Outputs:
    return {"D": functional.gelu(accum + x.bias, approximate="tanh"), "Z": accum + x.bias}


def rescaled(accum: Tensor, x: Inputs) -> Outputs:
    return {"D": accum * x.scale_a * x.scale_b + x.bias}


def rope(accum: Tensor, x: Inputs) -> Outputs:
    pairs = torch.view_as_complex(accum.reshape(-1, 32, 64, 2))
    return {"D": torch.view_as_real(pairs * torch.complex(x.cosine, x.sine)).flatten(-2)}


def swiglu(accum: Tensor, x: Inputs) -> Outputs:
    gate, up = accum.chunk(2, dim=-1)
    return {"D": functional.silu(gate) * up}


def plain(accum: Tensor, x: Inputs) -> Outputs:
    return {"D": accum}


Reference = Callable[[Tensor, Inputs], Outputs]

REFERENCES_BY_TEXT: dict[bytes, Reference] = {
    PLAIN_PROGRAM: plain,
    SILU_PROGRAM: lambda accum, x: {"D": functional.silu(accum + x.bias)},
    SWIGLU_PROGRAM: swiglu,
}
REFERENCES: dict[str, Reference] = {
    "attention-scores": attention_scores,
    "conv-dgrad": lambda accum, x: {"D": accum * (x.Z > 0)},
    "conv-early": biased_relu,
    "conv-gate": lambda accum, x: {"D": torch.sigmoid(accum + x.bias) * x.C},
    "conv-late": biased_relu,
    "conv-residual": lambda accum, x: {"D": torch.relu(accum + x.bias + x.C)},
    "conv-statistics": conv_statistics,
    "conv-stem": biased_relu,
    "conv-volume": biased_relu,
    "conv-wgrad": lambda accum, x: {"D": x.alpha * accum + x.C},
    "cross-entropy": lambda accum, x: {"loss": functional.cross_entropy(accum, x.target.long(), reduction="none")},
    "decode": lambda accum, x: {"D": functional.silu(accum) * x.C},
    "dropout-residual": dropout_residual,
    "fp8-rowwise": rescaled,
    "full-precision": lambda accum, x: {"D": torch.relu(x.alpha * accum + x.beta * x.C)},
    "k-means": lambda accum, x: {"nearest": IndexOfSmallest(x.norms - 2 * accum)},
    "mlp-dgelu": mlp_dgelu,
    "mlp-gelu": mlp_gelu,
    "odd-vocabulary": lambda accum, x: {"D": accum + x.bias},
    "plain-4096": plain,
    "plain-8192": plain,
    "relu-residual": lambda accum, x: {"D": torch.relu(accum + x.alpha) + x.C},
    "residual-sumsq": lambda accum, x: {"D": accum + x.C, "squares": (accum + x.C).square().sum(dim=-1)},
    "rope": rope,
    "short-k": lambda accum, x: {"D": (torch.relu(accum + x.alpha) + x.C) * x.beta + x.gamma},
    "split-k": lambda accum, x: {"D": torch.sigmoid(x.alpha * accum + x.bias) * x.C},
    "swiglu": swiglu,
    "w8a8": rescaled,
}
