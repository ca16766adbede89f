"""What examples/qwen3_layer.py promises beyond its agreement with transformers, which it checks itself."""

import importlib.util
import re
from pathlib import Path

import pytest

import evtc

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
transformers = pytest.importorskip("transformers", reason="transformers is not installed")
from transformers.models.qwen3 import modeling_qwen3  # noqa: E402

specification = importlib.util.spec_from_file_location("example", Path(__file__).parents[2] / "examples/qwen3_layer.py")
example = importlib.util.module_from_spec(specification)
specification.loader.exec_module(example)


def arguments(config, shape, room, place):
    torch.manual_seed(0)
    with torch.device(place):
        layer = modeling_qwen3.Qwen3DecoderLayer(config, 0).bfloat16()
        x, positions = torch.randn(*shape, config.hidden_size).bfloat16(), torch.randint(100, shape)
        keys, values = torch.full((2, room, config.num_key_value_heads, config.head_dim), 7.0).bfloat16()
        cache = example.Cache(torch.randperm(room)[: positions.numel()], keys, values)
    return layer, x, positions, example.rotary_tables(config, place), cache


@torch.no_grad()
def test_the_cache_gets_the_keys_and_values_of_transformers(place):
    config = example.configuration(is_small=True)
    layer, x, positions, tables, cache = arguments(config, (2, 5), 16, place)
    cache.slots[3] = -1
    y = example.decoder_layer(layer, x, positions, tables, cache)
    assert y.equal(example.decoder_layer(layer, x, positions, tables))

    attention, normed = layer.float().self_attn, layer.input_layernorm(x.float())
    k, v = (each(normed).unflatten(-1, (-1, config.head_dim)) for each in (attention.k_proj, attention.v_proj))
    k, angles = attention.k_norm(k), modeling_qwen3.Qwen3RotaryEmbedding(config)(k, positions)
    k, _ = modeling_qwen3.apply_rotary_pos_emb(k, k, *angles, unsqueeze_dim=2)
    for found, rows in [(cache.keys, k), (cache.values, v)]:
        expected, kept = torch.full_like(found, 7.0, dtype=torch.float32), cache.slots >= 0
        expected[cache.slots[kept]] = rows.flatten(0, 1)[kept]
        torch.testing.assert_close(found.float(), expected, rtol=2**-8, atol=2**-7)


@pytest.mark.parametrize("has_cache", [False, True])
@torch.no_grad()
def test_the_forward_pass_of_qwen3_8b_takes_six_kernels_and_little_workspace(monkeypatch, place, has_cache):
    device, options = (place, {}) if place == "cuda" else ("meta", {"arch": "sm_90a"})
    if place == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the count is Hopper's")
    *given, cache = arguments(example.configuration(is_small=False), (4, 2048), 65536, device)
    explanations, call = [], evtc.Operation.__call__

    def explain_and_call(operation, *inputs):
        explanations.append(operation.explain(*inputs, options=options))
        return call(operation, *inputs)

    monkeypatch.setattr(evtc.Operation, "__call__", explain_and_call)
    example.decoder_layer(*given, cache if has_cache else None)
    text = "\n".join(explanations)
    kernels = [int(count) for count in re.findall(r"sm_90a, wgmma, (\d+) kernel", text)]
    units = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
    workspaces = [float(size) * units[unit] for size, unit in re.findall(r"workspace +([\d.]+) (\w+)", text)]
    assert len(kernels) == len(workspaces) == 4
    assert 1 + sum(kernels) <= 6, text  # with the first norm, which is PyTorch's
    assert max(workspaces) < 8 * 2**20, text  # the smallest weight
