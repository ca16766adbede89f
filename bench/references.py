"""Each workload again, in plain PyTorch. A function takes the product and the inputs, with floats as f64.

The product may be a slab of the whole, which begins at `start`, among the inputs, on the first axis.
For an output that is stored by index, a function gives the values that go to the slots.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace as Inputs

import torch
from shapes import PLAIN_PROGRAM, ROW_PROGRAMS, SILU_PROGRAM, SWIGLU_PROGRAM
from torch import Tensor
from torch.nn import functional

DROPOUT_RATE = 0.1


@dataclass(frozen=True)
class IndexOfSmallest:
    """Stands for an argmin over the last dimension, where rounding may decide between near ties."""

    scores: Tensor
    count: int | None = None  # so many places, the smallest's first, along a last dimension of the result's own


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


def experts_down(accum: Tensor, x: Inputs) -> Outputs:
    return {"D": (accum * x.w[:, None]).bfloat16().double()[x.back].sum(dim=1)}


def mlp_dgelu(accum: Tensor, x: Inputs) -> Outputs:
    gradient = torch.ops.aten.gelu_backward(accum, x.Z, approximate="tanh")
    return {"D": gradient, "dbias": gradient.sum(dim=0)}


def mlp_gelu(accum: Tensor, x: Inputs) -> Outputs:
    return {"D": functional.gelu(accum + x.bias, approximate="tanh"), "Z": accum + x.bias}


def rescaled(accum: Tensor, x: Inputs) -> Outputs:
    return {"D": accum * x.scale_a * x.scale_b + x.bias}


def rms_norm(values: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(values, weight.shape, weight, eps=1e-6)


def layer_norm(values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(values, weight.shape, weight, bias, eps=1e-5)


def residual_layer_norm(accum: Tensor, x: Inputs) -> Outputs:
    z = accum + x.C
    return {"D": layer_norm(z.bfloat16().double(), x.weight, x.bias), "Z": z}


def residual_rms_norm(accum: Tensor, x: Inputs) -> Outputs:
    z = accum + x.C
    return {"D": rms_norm(z.bfloat16().double(), x.weight), "Z": z}


def qkv_heads(accum: Tensor, x: Inputs, cosine: Tensor, sine: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    def rotated(heads: Tensor) -> Tensor:
        turned = torch.complex(heads[..., :64], heads[..., 64:]) * torch.complex(cosine, sine)
        return torch.cat((turned.real, turned.imag), dim=-1)

    q, k, v = accum.unflatten(-1, (48, 128)).split((32, 8, 8), dim=-2)
    return rotated(rms_norm(q, x.q_weight)), rotated(rms_norm(k, x.k_weight)), v


def qkv_rope(accum: Tensor, x: Inputs) -> Outputs:
    q, k, v = qkv_heads(accum, x, x.cosine, x.sine)
    return {"Q": q, "K": k, "V": v}


def qkv_cache(accum: Tensor, x: Inputs) -> Outputs:
    q, k, v = qkv_heads(accum, x, x.cosines[x.positions], x.sines[x.positions])
    return {"Q": q, "Keys": k, "Values": v}


def router(accum: Tensor, x: Inputs) -> Outputs:
    return {"weights": accum.topk(8).values.softmax(dim=-1), "experts": IndexOfSmallest(-accum, 8)}


def rope(accum: Tensor, x: Inputs) -> Outputs:
    pairs = torch.view_as_complex(accum.reshape(-1, 32, 64, 2))
    return {"D": torch.view_as_real(pairs * torch.complex(x.cosine, x.sine)).flatten(-2)}


def swiglu(accum: Tensor, x: Inputs) -> Outputs:
    gate, up = accum.chunk(2, dim=-1)
    return {"D": functional.silu(gate) * up}


def plain(accum: Tensor, x: Inputs) -> Outputs:
    return {"D": accum}


Reference = Callable[[Tensor, Inputs], Outputs]


def with_residual(reference: Reference, accum: Tensor, x: Inputs) -> Outputs:
    return reference(accum + x.C, x)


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
    "experts-decode": swiglu,
    "experts-down": experts_down,
    "experts-product": plain,
    "experts-swiglu": swiglu,
    "experts-wgrad": plain,
    "experts-wide": swiglu,
    "fp8-rowwise": rescaled,
    "full-precision": lambda accum, x: {"D": torch.relu(x.alpha * accum + x.beta * x.C)},
    "gathered-rows": plain,
    "k-means": lambda accum, x: {"nearest": IndexOfSmallest(x.norms - 2 * accum)},
    "layer-norm": lambda accum, x: {"D": layer_norm(accum, x.weight, x.bias)},
    "lora": plain,
    "mlp-dgelu": mlp_dgelu,
    "mlp-gelu": mlp_gelu,
    "odd-vocabulary": lambda accum, x: {"D": accum + x.bias},
    "plain-4096": plain,
    "plain-8192": plain,
    "qkv-cache": qkv_cache,
    "qkv-rope": qkv_rope,
    "relu-residual": lambda accum, x: {"D": torch.relu(accum + x.alpha) + x.C},
    "residual-layer-norm": residual_layer_norm,
    "residual-rms-norm": residual_rms_norm,
    "residual-sumsq": lambda accum, x: {"D": accum + x.C, "squares": (accum + x.C).square().sum(dim=-1)},
    "rms-norm": lambda accum, x: {"D": rms_norm(accum, x.weight)},
    "rope": rope,
    "rounded-layer-norm": lambda accum, x: {"D": layer_norm(accum.bfloat16().double(), x.weight, x.bias)},
    "rounded-rms-norm": lambda accum, x: {"D": rms_norm(accum.bfloat16().double(), x.weight)},
    "router": router,
    "short-k": lambda accum, x: {"D": (torch.relu(accum + x.alpha) + x.C) * x.beta + x.gamma},
    "softmax": lambda accum, x: {"D": accum.softmax(dim=-1)},
    "split-k": lambda accum, x: {"D": torch.sigmoid(x.alpha * accum + x.bias) * x.C},
    "swiglu": swiglu,
    "swiglu-pair": swiglu,
    "w8a8": rescaled,
}
REFERENCES |= {f"{name}-alone": partial(with_residual, REFERENCES[name]) for name in ROW_PROGRAMS}
