"""Matrices that each format's own library quantised and packed, beside what that library unpacks them to."""

from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import torch

import evtc.nn


class Checkpoint(NamedTuple):
    tensors: dict
    settings: dict
    weight: torch.Tensor  # (n, k), in the type that the library rounds to

    def layer(self, **settings):
        return evtc.nn.QuantizedLinear(self.tensors, **self.settings | settings)


def library(name):
    return pytest.importorskip(name, reason="needs the packages of tests/requirements-models.txt")


def original(n, k, seed):
    """Its size varies from one run of 16 to the next, and from row to row, so that no two scales are alike."""
    generator = torch.Generator().manual_seed(seed)
    sizes = torch.rand(n, -(-k // 16), generator=generator).repeat_interleave(16, 1)[:, :k] + 0.25
    return (torch.randn(n, k, generator=generator) + 0.3) * sizes * (torch.rand(n, 1, generator=generator) + 0.5) / 8


def shuffled_groups(k, group_size, seed):
    return (torch.randperm(k, generator=torch.Generator().manual_seed(seed)) // group_size).int()


def ranges(weight, group_size):
    groups = weight.split(weight.shape[1] if group_size == -1 else group_size, dim=1)
    return (torch.stack([pick(each, dim=1) for each in groups], dim=1) for pick in (torch.amin, torch.amax))


def rounding(n, k, seed, bits, group_size, symmetric):
    """A layer, with scales and zero points of (n, groups) for it."""
    linear = torch.nn.Linear(k, n, bias=False)
    linear.weight.data = original(n, k, seed)
    (low, high), top = ranges(linear.weight.data, group_size), 2**bits - 1
    scales = (high - low) / top
    return linear, scales, torch.full_like(scales, 2 ** (bits - 1)) if symmetric else (-low / scales).round()


def gptq(n, k, seed=0, *, version=1, bits=4, group_size=32, symmetric=False, groups=None):
    """By auto-round, which needs multiples of 32, and reads g_idx rightly only where n <= k."""
    module = library(f"auto_round_extension.torch.qlinear_torch{'_zp' if version == 1 else ''}")
    packed = module.QuantLinear(bits, min(group_size, k), k, n, bias=False, g_idx=groups is not None or n <= k)
    packed.device = "cpu"
    packed.pack(*rounding(n, k, seed, bits, group_size, symmetric), device="cpu")
    if groups is not None:
        packed.g_idx = groups(k, group_size, seed)
    x = torch.zeros(n, k, requires_grad=True)
    (weight,) = torch.autograd.grad(packed(x), x, torch.eye(n))
    settings = {"format": "gptq" if version == 1 else "gptq_v2", "bits": bits, "group_size": group_size}
    return Checkpoint(packed.state_dict(), settings, weight.half())


def awq(n, k, seed=0, *, group_size=32):
    module = library("auto_round.export.export_to_awq.utils")
    linear, scales, zeros = rounding(n, k, seed, 4, group_size, symmetric=False)
    packed = module.WQLinear_GEMM.from_linear(linear, 4, group_size, False, scales.T, zeros.T, "cpu")
    weight = module.dequantize_gemm(packed.qweight, packed.qzeros, packed.scales, 4, packed.group_size).T
    return Checkpoint(packed.state_dict(), {"format": "awq", "group_size": group_size}, weight)


def _scheme(arguments):
    return library("compressed_tensors.quantization").QuantizationScheme(targets=["Linear"], weights=arguments)


def _compressed(compressor, weight, scheme, **global_scale):
    scale, zero = library("compressed_tensors.quantization.utils").calculate_qparams(
        *ranges(weight, scheme.weights.group_size or -1), scheme.weights, *global_scale.values()
    )
    given = {"weight": weight, "weight_scale": scale, "weight_zero_point": zero, **global_scale}
    return compressor.compress(given, scheme)


def compressed_tensors(n, k, seed=0, *, bits=4, group_size=32, symmetric=True, groups=None):
    compressor = library("compressed_tensors.compressors").PackedQuantizationCompressor
    arguments = {"num_bits": bits, "symmetric": symmetric}
    arguments |= {"strategy": "channel"} if group_size == -1 else {"strategy": "group", "group_size": group_size}
    tensors = readable = _compressed(compressor, original(n, k, seed).bfloat16(), _scheme(arguments))
    if groups is not None:  # the library has dropped g_idx, so it is given each input as a group
        g_idx, arguments["group_size"] = groups(k, group_size, seed), 1
        readable = tensors | {
            name: tensors[name][:, g_idx] for name in {"weight_scale", "weight_zero_point"} & {*tensors}
        }
        tensors["weight_g_idx"] = g_idx
    weight = compressor.decompress(readable, _scheme(arguments))["weight"]
    return Checkpoint(tensors, {"format": "compressed-tensors", "bits": bits, "group_size": group_size}, weight)


def nvfp4_compressed_tensors(n, k, seed=0):
    compressor, weight = library("compressed_tensors.compressors").NVFP4PackedCompressor, original(n, k, seed)
    scheme = _scheme(library("compressed_tensors.quantization.quant_scheme").NVFP4A16["weights"])
    global_scale = library("compressed_tensors.quantization.utils").generate_gparam(weight.min(), weight.max())
    tensors = _compressed(compressor, weight, scheme, weight_global_scale=global_scale)
    return Checkpoint(tensors, {"format": "nvfp4"}, compressor.decompress(tensors, scheme)["weight"])


def nvfp4_modelopt(n, k, seed=0):
    kind = library("modelopt.torch.quantization.qtensor").NVFP4QTensor
    packed, scale, global_scale = kind.quantize(original(n, k, seed), 16)
    tensors = {"weight": packed._quantized_data, "weight_scale": scale, "weight_scale_2": global_scale}
    weight = packed.dequantize(scale=scale, double_scale=global_scale, block_sizes={-1: 16})
    return Checkpoint(tensors | {"input_scale": torch.tensor(3.0)}, {"format": "nvfp4"}, weight)


def mxfp4(n, k, seed=0):
    """transformers quantises only on a GPU, so ModelOpt does, and transformers unpacks."""
    packed, scales = library("modelopt.torch.quantization.qtensor").MXFP4QTensor.quantize(original(n, k, seed), 32)
    blocks, scales = packed._quantized_data.view(n, -1, 16), scales.view(n, -1)
    weight = library("transformers.integrations.mxfp4").convert_moe_packed_tensors(blocks[None], scales[None])
    return Checkpoint({"blocks": blocks, "scales": scales}, {"format": "mxfp4"}, weight[0].T)


def fp8(n, k, seed=0):
    """transformers takes only whole blocks, so this is a corner of a larger matrix."""
    module = library("transformers.integrations.finegrained_fp8")
    owner = SimpleNamespace(quantization_config=library("transformers").FineGrainedFP8Config())
    whole = module.Fp8Quantize(owner).convert({"x.weight": original(n + -n % 128, k + -k % 128, seed)})
    codes, scales = whole["x.weight"], whole["x.weight_scale_inv"]
    weight = module.Fp8Dequantize(owner)._dequantize_one(codes, scales)
    return Checkpoint({"weight": codes[:n, :k], "weight_scale_inv": scales}, {"format": "fp8"}, weight[:n, :k])


def uneven_groups(k, group_size, seed):
    """As in a shard along k of an act-order matrix."""
    return shuffled_groups(4 * k, 4 * group_size, seed)[:k]


def later_groups(k, group_size, seed):
    """As in a shard that begins within a group, and has the whole matrix's scales."""
    return (torch.arange(k, dtype=torch.int32) // 2 + 16) // group_size


WRITERS = {
    "gptq": gptq,
    "gptq symmetric": partial(gptq, symmetric=True),
    "gptq 8 bits": partial(gptq, bits=8),
    "gptq 8 bits symmetric": partial(gptq, bits=8, symmetric=True),
    "gptq channels": partial(gptq, group_size=-1),
    "gptq short last group": partial(gptq, group_size=128),
    "gptq act-order": partial(gptq, groups=shuffled_groups),
    "gptq act-order short last group": partial(gptq, bits=8, group_size=128, groups=shuffled_groups),
    "gptq uneven groups": partial(gptq, groups=uneven_groups),
    "gptq later groups": partial(gptq, group_size=48, groups=later_groups),
    "gptq_v2": partial(gptq, version=2),
    "gptq_v2 8 bits symmetric": partial(gptq, version=2, bits=8, symmetric=True),
    "awq": awq,
    "awq channels": partial(awq, group_size=-1),
    "compressed-tensors": compressed_tensors,
    "compressed-tensors asymmetric": partial(compressed_tensors, symmetric=False),
    "compressed-tensors 8 bits asymmetric": partial(compressed_tensors, bits=8, symmetric=False),
    "compressed-tensors 8 bits channels": partial(compressed_tensors, bits=8, group_size=-1),
    "compressed-tensors channels asymmetric": partial(compressed_tensors, group_size=-1, symmetric=False),
    "compressed-tensors act-order": partial(compressed_tensors, symmetric=False, groups=shuffled_groups),
    "compressed-tensors uneven groups": partial(compressed_tensors, symmetric=False, groups=uneven_groups),
    "fp8": fp8,
    "mxfp4": mxfp4,
    "nvfp4 ModelOpt": nvfp4_modelopt,
    "nvfp4 compressed-tensors": nvfp4_compressed_tensors,
}


def activations(*shape, dtype=torch.float, place="cpu", seed=1):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(place, dtype)


def as_multiplied(x, format):
    """For fp8, activations are rounded for each 128, and the gradient passes straight through."""
    if format != "fp8":
        return x.double()
    rounded = []
    for block in x.detach().float().split(128, dim=-1):
        step = block.abs().amax(-1, keepdim=True).clamp(min=1e-4) / 448
        rounded.append((block / step).to(torch.float8_e4m3fn).double() * step)
    return x.double() + (torch.cat(rounded, dim=-1) - x.detach().double())
