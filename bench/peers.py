"""Each workload as a user of PyTorch would write it: in the workload's own types, with its outputs' types.

Biases go into the product's call where PyTorch has one, and a sum that must be f32 is accumulated so without a copy.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace as Inputs
from typing import Any

import torch
from products import convolve
from torch import Tensor
from torch.nn import functional
from workload import COMPILED_PEERS, Workload

Outputs = dict[str, Tensor]
Program = Callable[[Inputs], Outputs]

# max-autotune, less its own CUDA graphs: every contender is captured in one anyway.
INDUCTOR_OPTIONS = {
    "max_autotune": True,
    "coordinate_descent_tuning": True,
    "triton.enable_persistent_tma_matmul": True,
}


def convolved(x: Inputs) -> Tensor:
    return convolve(x.problem, x.A, x.B)


def sum_of_squares(values: Tensor, dim: int | tuple[int, ...]) -> Tensor:
    """In one pass, where `square().sum()` would make two."""
    norm: Tensor = torch.linalg.vector_norm(values, dim=dim, dtype=torch.float32)
    return norm.square()


def attention_scores(x: Inputs) -> Outputs:
    capped = 30 * torch.tanh((x.A @ x.B) * (x.alpha / 30))
    query, key = (torch.arange(size, device=capped.device) for size in capped.shape[-2:])
    return {"D": torch.where(key <= query[:, None], capped, -torch.inf)}


def conv_biased_relu(x: Inputs) -> Outputs:
    return {"D": torch.relu(convolved(x) + x.bias)}


def conv_statistics(x: Inputs) -> Outputs:
    d, pixels = convolved(x), (0, 1, 2)
    return {"D": d, "total": d.sum(pixels, dtype=torch.float32), "squares": sum_of_squares(d, pixels)}


def cross_entropy(x: Inputs) -> Outputs:
    return {"loss": functional.cross_entropy(x.A @ x.B, x.target.long(), reduction="none").float()}


def experts_down(x: Inputs) -> Outputs:
    weighted = functional.grouped_mm(x.A, x.B, offs=x.ends) * x.w[:, None]
    return {"D": weighted[x.back].sum(dim=1)}


def experts_swiglu(x: Inputs) -> Outputs:
    gate, up = functional.grouped_mm(x.A[x.rows], x.B, offs=x.ends).chunk(2, dim=-1)
    return {"D": functional.silu(gate) * up}


def fp8_rowwise(x: Inputs) -> Outputs:
    return {"D": torch._scaled_mm(x.A, x.B, x.scale_a, x.scale_b, x.bias, out_dtype=torch.bfloat16)}


def k_means(x: Inputs) -> Outputs:
    return {"nearest": torch.addmm(x.norms.to(x.A.dtype), x.A, x.B, alpha=-2).argmin(dim=-1).int()}


def mlp_dgelu(x: Inputs) -> Outputs:
    d = torch.ops.aten.gelu_backward(x.A @ x.B, x.Z, approximate="tanh")
    return {"D": d, "dbias": d.sum(dim=0, dtype=torch.float32)}


def mlp_gelu(x: Inputs) -> Outputs:
    z = torch.addmm(x.bias, x.A, x.B)
    return {"D": functional.gelu(z, approximate="tanh"), "Z": z}


def plain(x: Inputs) -> Outputs:
    return {"D": x.A @ x.B}


def rms_norm(values: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(values, weight.shape, weight, eps=1e-6)


def layer_norm(values: Tensor, x: Inputs) -> Tensor:
    return functional.layer_norm(values, x.weight.shape, x.weight, x.bias)


def qkv_heads(x: Inputs, cosine: Tensor, sine: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    def rotated(heads: Tensor) -> Tensor:
        low, high = heads.chunk(2, dim=-1)
        first = torch.addcmul(low * cosine, high, sine, value=-1).to(heads.dtype)
        second = torch.addcmul(high * cosine, low, sine).to(heads.dtype)
        return torch.cat((first, second), dim=-1)

    q, k, v = (x.A @ x.B).view(-1, 48, 128).split((32, 8, 8), dim=1)
    return rotated(rms_norm(q, x.q_weight)), rotated(rms_norm(k, x.k_weight)), v


def qkv_rope(x: Inputs) -> Outputs:
    """V stays a view of the product, which attention can read."""
    q, k, v = qkv_heads(x, x.cosine, x.sine)
    return {"Q": q, "K": k, "V": v}


def qkv_cache(x: Inputs) -> Outputs:
    q, k, v = qkv_heads(x, x.cosines[x.positions], x.sines[x.positions])
    x.Keys[x.slots], x.Values[x.slots] = k, v
    return {"Q": q, "Keys": x.Keys, "Values": x.Values}


def residual_layer_norm(x: Inputs) -> Outputs:
    z = x.A @ x.B + x.C
    return {"D": layer_norm(z, x), "Z": z}


def residual_rms_norm(x: Inputs) -> Outputs:
    z = x.A @ x.B + x.C
    return {"D": rms_norm(z, x.weight), "Z": z}


def residual_sumsq(x: Inputs) -> Outputs:
    d = x.A @ x.B + x.C
    return {"D": d, "squares": sum_of_squares(d, -1)}


def rope(x: Inputs) -> Outputs:
    even, odd = (x.A @ x.B).view(-1, 32, 64, 2).unbind(-1)
    first = torch.addcmul(even * x.cosine, odd, x.sine, value=-1).to(even.dtype)
    second = torch.addcmul(even * x.sine, odd, x.cosine).to(even.dtype)
    return {"D": torch.stack((first, second), dim=-1).flatten(-2)}


def router(x: Inputs) -> Outputs:
    logits = x.A @ x.B
    top, experts = logits.softmax(dim=-1, dtype=torch.float32).topk(8)
    return {"weights": (top / top.sum(dim=-1, keepdim=True)).to(logits.dtype), "experts": experts.int()}


def swiglu(x: Inputs) -> Outputs:
    gate, up = (x.A @ x.B).chunk(2, dim=-1)
    return {"D": functional.silu(gate) * up}


def w8a8(x: Inputs) -> Outputs:
    return {"D": torch.addcmul(x.bias, torch._int_mm(x.A, x.B) * x.scale_a, x.scale_b).to(torch.bfloat16)}


PROGRAMS: dict[str, Program] = {
    "attention-scores": attention_scores,
    "conv-dgrad": lambda x: {"D": torch.ops.aten.threshold_backward(convolved(x), x.Z, 0)},
    "conv-early": conv_biased_relu,
    "conv-gate": lambda x: {"D": torch.sigmoid(convolved(x) + x.bias) * x.C},
    "conv-late": conv_biased_relu,
    "conv-residual": lambda x: {"D": torch.relu(convolved(x) + x.bias + x.C)},
    "conv-statistics": conv_statistics,
    "conv-stem": conv_biased_relu,
    "conv-volume": conv_biased_relu,
    "conv-wgrad": lambda x: {"D": torch.add(x.C, convolved(x), alpha=x.alpha)},
    "cross-entropy": cross_entropy,
    "decode": lambda x: {"D": functional.silu(x.A @ x.B) * x.C},
    "dropout-residual": lambda x: {"D": functional.dropout(torch.addmm(x.bias, x.A, x.B), 0.1) + x.C},
    "experts-decode": experts_swiglu,
    "experts-down": experts_down,
    "experts-product": lambda x: {"D": functional.grouped_mm(x.A, x.B, offs=x.ends)},
    "experts-swiglu": experts_swiglu,
    "experts-wgrad": lambda x: {"D": functional.grouped_mm(x.A.T, x.B[x.rows], offs=x.ends)},
    "experts-wide": experts_swiglu,
    "fp8-rowwise": fp8_rowwise,
    "full-precision": lambda x: {"D": torch.relu(torch.addmm(x.C, x.A, x.B, beta=x.beta, alpha=x.alpha))},
    "gathered-rows": lambda x: {"D": x.A[x.rows] @ x.B},
    "k-means": k_means,
    "layer-norm": lambda x: {"D": layer_norm(x.A @ x.B, x)},
    "lora": lambda x: {"D": (x.A @ x.B).addmm_(x.U, x.V)},
    "mlp-dgelu": mlp_dgelu,
    "mlp-gelu": mlp_gelu,
    "odd-vocabulary": lambda x: {"D": x.A @ x.B + x.bias},
    "plain-4096": plain,
    "plain-8192": plain,
    "qkv-cache": qkv_cache,
    "qkv-rope": qkv_rope,
    "relu-residual": lambda x: {"D": torch.relu(x.A @ x.B + x.alpha) + x.C},
    "residual-layer-norm": residual_layer_norm,
    "residual-rms-norm": residual_rms_norm,
    "residual-sumsq": residual_sumsq,
    "rms-norm": lambda x: {"D": rms_norm(x.A @ x.B, x.weight)},
    "rope": rope,
    "rounded-layer-norm": lambda x: {"D": layer_norm(x.A @ x.B, x)},
    "rounded-rms-norm": lambda x: {"D": rms_norm(x.A @ x.B, x.weight)},
    "router": router,
    "short-k": lambda x: {"D": (torch.relu(x.A @ x.B + x.alpha) + x.C) * x.beta + x.gamma},
    "softmax": lambda x: {"D": (x.A @ x.B).softmax(dim=-1)},
    "split-k": lambda x: {"D": torch.sigmoid(torch.add(x.bias, x.A @ x.B, alpha=x.alpha)) * x.C},
    "swiglu": swiglu,
    "swiglu-pair": lambda x: {"D": functional.silu(x.A @ x.B) * (x.A @ x.Up)},
    "w8a8": w8a8,
}


def cudnn_relu(x: Inputs) -> Outputs:
    a, b, conv = x.A.movedim(-1, 1), x.B.movedim(-1, 1), x.problem
    d = torch.cudnn_convolution_relu(a, b, x.bias, conv.stride, conv.pad, conv.dilation, conv.groups)
    return {"D": d.movedim(1, -1)}


def cudnn_add_relu(x: Inputs) -> Outputs:
    a, b, c, conv = x.A.movedim(-1, 1), x.B.movedim(-1, 1), x.C.movedim(-1, 1), x.problem
    d = torch.cudnn_convolution_add_relu(a, b, c, 1.0, x.bias, conv.stride, conv.pad, conv.dilation, conv.groups)
    return {"D": d.movedim(1, -1)}


VENDOR_CALLS: dict[str, Program] = {
    "conv-early": cudnn_relu,
    "conv-late": cudnn_relu,
    "conv-residual": cudnn_add_relu,
    "conv-stem": cudnn_relu,
    "conv-volume": cudnn_relu,
    "fp8-rowwise": fp8_rowwise,
    "odd-vocabulary": lambda x: {"D": torch.addmm(x.bias, x.A, x.B)},
}


def peers_of(workload: Workload) -> list[str]:
    if workload.name not in PROGRAMS:
        return ["bare"]
    return ["bare", "eager", "compiled"] + ["vendor"] * (workload.name in VENDOR_CALLS)


def peer_program(workload: Workload, peer: str) -> Program:
    if peer == "copy":
        return lambda x: {"D": x.C.clone()}
    if peer in COMPILED_PEERS:
        torch.compiler.reset()  # workloads share functions, and Dynamo recompiles one only a few times
        options: Any = dict(INDUCTOR_OPTIONS) if peer == "compiled" else None
        compiled: Program = torch.compile(PROGRAMS[workload.name], fullgraph=True, dynamic=False, options=options)
        return compiled
    return {"eager": PROGRAMS, "vendor": VENDOR_CALLS}[peer][workload.name]


def peer_call(program: Program, workload: Workload, inputs: dict[str, Tensor]) -> Callable[[], Outputs]:
    """Scalars become Python's numbers, which torch.compile takes as constants."""
    values = {name: tensor if tensor.dim() else tensor.item() for name, tensor in inputs.items()}
    return partial(program, Inputs(problem=workload.problem, **values))
