"""Layers of experts from published models, and each contender's way to compute one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from routing import SEED, choose_experts, sort_choices
from torch import Tensor
from torch.nn import functional

import evtc.nn

GPT_OSS_ALPHA, GPT_OSS_LIMIT = 1.702, 7.0
TOLERANCE = 2.0**-5  # PyTorch rounds some ten steps to bf16

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Layer:
    name: str
    size: int
    width: int
    experts: int
    chosen: int
    tokens: int

    @property
    def is_gpt_oss(self) -> bool:
        """It has biases, matrices stored the other way round, the gate in even columns, and its own activation."""
        return self.name.startswith("gpt-oss")

    def tenfold(self) -> tuple["Layer", "Layer"]:
        return replace(self, tokens=10 * self.tokens), replace(self, experts=10 * self.experts)


LAYERS = (
    Layer("gpt-oss-20b", 2880, 2880, 32, 4, tokens=1),
    Layer("qwen3.5-35b", 2048, 512, 256, 8, tokens=1),
    Layer("mixtral-8x22b", 6144, 16384, 8, 2, tokens=4),
    Layer("glm-4.5-air", 4096, 1408, 128, 8, tokens=8),
    Layer("qwen3-235b", 4096, 1536, 128, 8, tokens=16),
    Layer("llama-4-scout", 5120, 8192, 16, 1, tokens=48),
    Layer("olmoe", 2048, 1024, 64, 8, tokens=64),
    Layer("gpt-oss-120b", 2880, 2880, 128, 4, tokens=128),
    Layer("qwen3-next", 2048, 512, 512, 10, tokens=256),
    Layer("jamba", 4096, 14336, 16, 2, tokens=512),
    Layer("solar-open", 4096, 1280, 128, 8, tokens=1000),
    Layer("qwen2-57b", 3584, 2560, 64, 8, tokens=2048),
    Layer("granite-3b", 1536, 512, 40, 8, tokens=3000),
    Layer("deepseek-v3-eighth", 7168, 2048, 32, 8, tokens=4096),  # one GPU's share of 256 experts
    Layer("phi-3.5-moe", 4096, 6400, 16, 2, tokens=4096),
    Layer("ernie-4.5-21b", 2560, 1536, 64, 6, tokens=8192),
    Layer("deepseek-v2-lite", 2048, 1408, 64, 6, tokens=16384),
    Layer("lfm2-8b", 2048, 1792, 32, 4, tokens=16384),
    Layer("qwen1.5-moe", 2048, 1408, 60, 4, tokens=32768),
    Layer("granite-1b", 1024, 512, 32, 8, tokens=32768),
)
LEARNED = ("hidden", "weights", "gate_up", "down")  # what gets a gradient
Program = Callable[[Layer, Tensors], Tensor]


def parameters_of(layer: Layer, device: str) -> Tensors:
    """In the layouts of transformers, and scaled so that the product stays where the activation bends."""
    normal = partial(torch.empty, dtype=torch.bfloat16, device=device)
    parameters = {}
    for name, inputs, outputs in (("gate_up", layer.size, 2 * layer.width), ("down", layer.width, layer.size)):
        shape = (inputs, outputs) if layer.is_gpt_oss else (outputs, inputs)
        parameters[name] = normal(layer.experts, *shape).normal_(std=inputs**-0.5).requires_grad_()
        if layer.is_gpt_oss:
            parameters[f"{name}_bias"] = normal(layer.experts, outputs).normal_()
    return parameters


def batch_of(layer: Layer, device: str) -> Tensors:
    """Not yet routed. `seed` is the gradient of the layer's output."""
    hidden, seed = (torch.randn(layer.tokens, layer.size, dtype=torch.bfloat16, device=device) for _ in range(2))
    weights = hidden.new_empty(layer.tokens, layer.chosen).requires_grad_()
    indices = torch.empty_like(weights, dtype=torch.int64)
    return {"hidden": hidden.requires_grad_(), "seed": seed, "weights": weights, "indices": indices}


def route(layer: Layer, x: Tensors, number: int) -> None:
    """In place, where a captured graph will find it. Each number favours other experts."""
    indices, weights = choose_experts(layer.tokens, layer.experts, layer.chosen, SEED + number)
    x["indices"].copy_(indices)
    x["weights"].detach().copy_(weights)


def activated(layer: Layer, product: Tensor) -> Tensor:
    if not layer.is_gpt_oss:
        gate, up = product.chunk(2, dim=-1)
        return functional.silu(gate) * up
    gate, up = product[:, ::2].clamp(max=GPT_OSS_LIMIT), product[:, 1::2].clamp(-GPT_OSS_LIMIT, GPT_OSS_LIMIT)
    return gate * torch.sigmoid(GPT_OSS_ALPHA * gate) * (up + 1)


def with_evtc(layer: Layer, x: Tensors) -> Tensor:
    arguments = x["hidden"], x["gate_up"], x["down"], x["indices"], x["weights"]
    if not layer.is_gpt_oss:
        return evtc.nn.experts(*arguments)
    return evtc.nn.experts(
        *arguments,
        activation="gpt_oss",
        alpha=GPT_OSS_ALPHA,
        limit=GPT_OSS_LIMIT,
        interleaved=True,
        transposed=True,
        gate_up_bias=x["gate_up_bias"],
        down_bias=x["down_bias"],
    )


def with_grouped_mm(layer: Layer, x: Tensors) -> Tensor:
    ends, experts, choices, back = sort_choices(x["indices"], layer.experts)

    def projected(rows: Tensor, name: str) -> Tensor:
        if layer.is_gpt_oss:
            return functional.grouped_mm(rows, x[name], offs=ends) + x[f"{name}_bias"][experts]
        return functional.grouped_mm(rows, x[name].mT, offs=ends)

    results = projected(activated(layer, projected(x["hidden"][choices // layer.chosen], "gate_up")), "down")
    return (results[back].view(-1, layer.chosen, layer.size) * x["weights"].unsqueeze(-1)).sum(dim=1)


def program_of(contender: str) -> Program:
    if contender != "compiled":
        return {"evtc": with_evtc, "eager": with_grouped_mm}[contender]
    torch.compiler.reset()  # Dynamo recompiles one function only a few times
    compiled: Program = torch.compile(with_grouped_mm, fullgraph=True, dynamic=False)
    return compiled


def step(program: Program, layer: Layer, x: Tensors, trains: bool) -> Tensors:
    """The output, and in training the gradients, under the names of what they are of."""
    with torch.set_grad_enabled(trains):
        output = program(layer, x)
    if not trains:
        return {"output": output}
    gradients = torch.autograd.grad(output, [x[name] for name in LEARNED], x["seed"])
    return {"output": output.detach(), **dict(zip(LEARNED, gradients, strict=True))}


def reference(layer: Layer, x: Tensors, trains: bool) -> Tensors:
    """What `step` gives, in f32 and one expert at a time. The matrices' gradients are rounded, to spare memory."""
    total = {"output": torch.zeros_like(x["hidden"], dtype=torch.float32)}
    if trains:
        total |= {name: torch.zeros_like(x[name], dtype=torch.float32) for name in ("hidden", "weights")}
        total |= {name: torch.zeros_like(x[name]) for name in ("gate_up", "down")}
    for expert in x["indices"].unique().tolist():
        tokens, places = (x["indices"] == expert).nonzero(as_tuple=True)
        subscripts = dict(zip(LEARNED, (tokens, (tokens, places), expert, expert), strict=True))
        parts = [x[name].detach()[at].float().requires_grad_(trains) for name, at in subscripts.items()]
        hidden, weights, gate_up, down = parts
        if layer.is_gpt_oss:
            result = activated(layer, hidden @ gate_up + x["gate_up_bias"][expert]) @ down + x["down_bias"][expert]
        else:
            result = activated(layer, hidden @ gate_up.T) @ down.T
        result = result * weights[:, None]
        total["output"][tokens] += result.detach()
        if trains:
            gradients = torch.autograd.grad(result, parts, x["seed"][tokens].float())
            for (name, at), gradient in zip(subscripts.items(), gradients, strict=True):
                total[name][at] += gradient
    return total


def complaints(expected: Tensors, results: Tensors, tolerance: float = TOLERANCE) -> list[str]:
    """Each token, or each expert's matrix, is judged apart, so that one wrong among thousands shows."""

    def norms(values: Tensor) -> Tensor:
        found: Tensor = torch.linalg.vector_norm(values, dim=tuple(range(1, values.dim())), dtype=torch.float32)
        return found

    found = []
    for name, right in expected.items():
        sizes = norms(right)
        wrong = ~(norms(results[name] - right) <= tolerance * (sizes + sizes.square().mean().sqrt()))
        if count := int(wrong.sum()):
            what = "the output" if name == "output" else f"the gradient of {name}"
            found.append(f"{what} is wrong in {count} of {len(wrong)}, first at {int(wrong.nonzero()[0])}")
    return found
