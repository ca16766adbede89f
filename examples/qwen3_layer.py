"""A decoder layer of Qwen3: four products, each with all the work around it, and PyTorch's attention between them.

It runs on the parameters of a `transformers` layer as they lie, so nothing is joined or transposed beforehand.
"""

import argparse
import copy
from typing import Any, NamedTuple

import torch
import transformers
from torch.nn.functional import rms_norm, scaled_dot_product_attention

import evtc
from evtc import Value

EPS = 1e-6


def heads(x: Value, width: Value) -> Value:
    return evtc.reshape(x, (evtc.size(0, x), -1, width))


def rotate(x: Value, cos: Value, sin: Value) -> Value:
    low, high = evtc.chunk(x, 2)
    return evtc.concat((low * cos - high * sin, high * cos + low * sin), dim=-1)


def queries_keys_values(
    x: Value, Wq: Value, Wk: Value, Wv: Value, q_gain: Value, k_gain: Value, cos: Value, sin: Value
) -> Value:
    qkv = heads(x @ evtc.concat((Wq, Wk, Wv), dim=-1), evtc.size(0, q_gain))
    first_k = evtc.size(1, Wq) // evtc.size(0, q_gain)
    first_v = first_k + evtc.size(1, Wk) // evtc.size(0, q_gain)
    q = rotate(evtc.rms_norm(qkv[:, :first_k], q_gain, EPS), cos, sin)
    k = rotate(evtc.rms_norm(qkv[:, first_k:first_v], k_gain, EPS), cos, sin)
    return q, k, qkv[:, first_v:]


@evtc.gemm
def project(
    A: Value, B: Value, Wk: Value, Wv: Value, q_gain: Value, k_gain: Value, cos: Value, sin: Value, positions: Value
) -> Value:
    q, k, v = queries_keys_values(A, B, Wk, Wv, q_gain, k_gain, cos[positions, None], sin[positions, None])
    return q, k, v


@evtc.gemm
def project_and_cache(
    A: Value, B: Value, Wk: Value, Wv: Value, q_gain: Value, k_gain: Value, cos: Value, sin: Value, positions: Value,
    slots: Value, Keys: Value, Values: Value,
) -> Value:  # fmt: skip
    q, k, v = queries_keys_values(A, B, Wk, Wv, q_gain, k_gain, cos[positions, None], sin[positions, None])
    Keys[slots] = k
    Values[slots] = v
    return q, k, v, Keys, Values


@evtc.gemm
def add_and_norm(accum: Value, residual: Value, gain: Value) -> Value:
    hidden = evtc.cast(residual + accum, evtc.bf16)
    return hidden, evtc.rms_norm(hidden, gain, EPS)


@evtc.gemm
def swiglu(A: Value, B: Value, Up: Value) -> Value:
    gate, up = evtc.chunk(A @ evtc.concat((B, Up), dim=-1), 2)
    return evtc.silu(gate) * up


@evtc.gemm
def add(accum: Value, residual: Value) -> Value:
    return residual + accum


class Cache(NamedTuple):
    slots: torch.Tensor  # for each token; one of -1 is not kept
    keys: torch.Tensor  # (slots, heads, width)
    values: torch.Tensor


def rotary_tables(config: Any, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """The cosines and sines for each position."""
    rates = config.rope_parameters["rope_theta"] ** -(torch.arange(0, config.head_dim, 2) / config.head_dim)
    angles = torch.outer(torch.arange(config.max_position_embeddings), rates).to(device)
    return angles.cos(), angles.sin()


def decoder_layer(
    layer: Any, x: torch.Tensor, positions: torch.Tensor, tables: tuple[torch.Tensor, ...], cache: Cache | None = None
) -> torch.Tensor:
    """`x` is (sequences, length, width) in bf16, and `positions` (sequences, length)."""
    attention, mlp, tokens = layer.self_attn, layer.mlp, x.flatten(0, 1)
    normed = rms_norm(tokens, tokens.shape[1:], layer.input_layernorm.weight, EPS)
    weights = (each.weight.T for each in (attention.q_proj, attention.k_proj, attention.v_proj))
    arguments = (normed, *weights, attention.q_norm.weight, attention.k_norm.weight, *tables, positions.flatten())
    projected = project(*arguments) if cache is None else project_and_cache(*arguments, *cache)

    q, k, v = (each.unflatten(0, x.shape[:2]).transpose(1, 2) for each in projected[:3])
    mixed = scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    mixed = mixed.transpose(1, 2).reshape(len(tokens), -1)

    hidden, normed = add_and_norm(mixed, attention.o_proj.weight.T, tokens, layer.post_attention_layernorm.weight)
    gated = swiglu(normed, mlp.gate_proj.weight.T, mlp.up_proj.weight.T)
    result: torch.Tensor = add(gated, mlp.down_proj.weight.T, hidden)
    return result.view(x.shape)


def configuration(is_small: bool) -> Any:
    """Qwen3-8B's, unless it is small."""
    sizes = (64, 160, 6, 2, 16) if is_small else (4096, 12288, 32, 8, 128)
    names = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads", "head_dim")
    rope = {"rope_type": "default", "rope_theta": 1e6}
    return transformers.Qwen3Config(
        **dict(zip(names, sizes, strict=True)), rope_parameters=rope, rms_norm_eps=EPS, attn_implementation="sdpa"
    )


def by_transformers(layer: Any, x: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    rotary = transformers.models.qwen3.modeling_qwen3.Qwen3RotaryEmbedding(layer.self_attn.config)
    result: torch.Tensor = layer(x, position_embeddings=rotary(x, positions))
    return result


def with_gradients(layer: Any, x: torch.Tensor, y: torch.Tensor, seed: torch.Tensor) -> dict[str, torch.Tensor]:
    leaves = {"x": x, **dict(layer.named_parameters())}
    gradients = torch.autograd.grad(y, list(leaves.values()), seed.to(y.dtype))
    return {"the result": y.detach()} | {
        f"the gradient of {name}": each for name, each in zip(leaves, gradients, strict=True)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true")
    arguments = parser.parse_args()
    config, shape = configuration(arguments.small), (2, 24) if arguments.small else (4, 2048)

    torch.manual_seed(0)
    layer = transformers.models.qwen3.modeling_qwen3.Qwen3DecoderLayer(config, 0).to(arguments.device, torch.bfloat16)
    for parameter in layer.parameters():
        if parameter.dim() == 1:
            torch.nn.init.uniform_(parameter, 0.5, 1.5)
    x, seed = torch.randn(2, *shape, config.hidden_size, device=arguments.device).bfloat16()
    positions = torch.randint(1, 4, shape, device=arguments.device).cumsum(1)
    x, wide_x, wide_layer = x.requires_grad_(), x.detach().float().requires_grad_(), copy.deepcopy(layer).float()

    ours = with_gradients(layer, x, decoder_layer(layer, x, positions, rotary_tables(config, arguments.device)), seed)

    theirs = with_gradients(layer, x, by_transformers(layer, x, positions), seed)
    truth = with_gradients(wide_layer, wide_x, by_transformers(wide_layer, wide_x, positions), seed)
    for name, exact in truth.items():
        error, allowed = (float((each[name] - exact).norm() / exact.norm()) for each in (ours, theirs))
        print(f"{name}: off by {error:.2%} from f32, and transformers in bf16 by {allowed:.2%}")
        assert error < 1.5 * allowed < 0.05, name
    print("agrees with PyTorch")


if __name__ == "__main__":
    main()
