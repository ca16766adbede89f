"""Random checkpoints of quantised matrices, and their values by PyTorch. A product's terms then sum to about 1."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import evtc.nn

GROUP = 128
E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
E2M1_SIZE = 2.9  # the root mean square of those


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    settings: dict[str, Any]
    values: Tensor  # (..., n, k) in f32: what the tensor cores are given, times any scale that is applied later

    @property
    def nbytes(self) -> int:
        return sum(int(tensor.nbytes) for tensor in self.tensors.values())

    def layer(self, options: dict[str, Any]) -> Any:
        return evtc.nn.QuantizedLinear(self.tensors, **self.settings, dtype=torch.bfloat16, options=options)


def random_codes(shape: tuple[int, ...], bits: int, device: str) -> tuple[Tensor, Tensor]:
    """The codes, and the bytes that hold them."""
    packed = torch.randint(256, (*shape[:-1], shape[-1] * bits // 8), dtype=torch.uint8, device=device)
    return packed if bits == 8 else torch.stack((packed & 15, packed >> 4), dim=-1).flatten(-2), packed


def near(size: float, shape: tuple[int, ...], device: str) -> Tensor:
    return size * (0.5 + torch.rand(shape, device=device))


def spread(scales: Tensor, group: int) -> Tensor:
    return scales.float().repeat_interleave(group, dim=-1)


def e2m1_values(codes: Tensor) -> Tensor:
    return torch.tensor([*E2M1, *(-each for each in E2M1)], device=codes.device)[codes.int()]


def integers(shape: tuple[int, ...], device: str, bits: int = 4, has_zeros: bool = False) -> Checkpoint:
    (n, k), (codes, packed) = shape, random_codes(shape, bits, device)
    scales = near(3.5 / 2**bits / k**0.5, (n, k // GROUP), device).bfloat16()
    tensors, zeros = {"weight_packed": packed.view(torch.int32), "weight_scale": scales}, 2 ** (bits - 1)
    if has_zeros:
        zero_codes, packed_zeros = random_codes((k // GROUP, n), bits, device)
        tensors["weight_zero_point"] = packed_zeros.view(torch.int32).T.contiguous()
        zeros = spread(zero_codes.T, GROUP)
    values = ((codes.float() - zeros) * spread(scales, GROUP)).bfloat16().float()
    return Checkpoint(tensors, {"format": "compressed-tensors", "bits": bits, "group_size": GROUP}, values)


def mxfp4(shape: tuple[int, ...], device: str) -> Checkpoint:
    codes, packed = random_codes(shape, 4, device)
    exponents = near(1 / E2M1_SIZE / shape[-1] ** 0.5, (*shape[:-1], shape[-1] // 32), device).log2().round()
    tensors = {"blocks": packed.unflatten(-1, (-1, 16)), "scales": (exponents + 127).to(torch.uint8)}
    values = e2m1_values(codes).unflatten(-1, (-1, 32)).mul_(exponents.exp2()[..., None]).flatten(-2)
    return Checkpoint(tensors, {"format": "mxfp4"}, values)


def nvfp4(shape: tuple[int, ...], device: str) -> Checkpoint:
    (n, k), (codes, packed) = shape, random_codes(shape, 4, device)
    scales, factor = near(256, (n, k // 16), device).to(torch.float8_e4m3fn), 1 / 256 / E2M1_SIZE / k**0.5
    tensors = {"weight": packed, "weight_scale": scales, "weight_scale_2": torch.tensor(factor, device=device)}
    return Checkpoint(tensors, {"format": "nvfp4"}, e2m1_values(codes) * spread(scales, 16) * factor)


def fp8(shape: tuple[int, ...], device: str) -> Checkpoint:
    *experts, n, k = shape
    codes = torch.randn(shape, device=device).to(torch.float8_e4m3fn)
    scales = near(k**-0.5, (*experts, n // GROUP, k // GROUP), device)
    values = codes.float() * spread(scales, GROUP).repeat_interleave(GROUP, dim=-2)
    return Checkpoint({"weight": codes, "weight_scale_inv": scales}, {"format": "fp8"}, values)


WEIGHTS: dict[str, Callable[[tuple[int, ...], str], Checkpoint]] = {
    "int4": integers,
    "int4-zeros": partial(integers, has_zeros=True),
    "mxfp4": mxfp4,
    "nvfp4": nvfp4,
    "i8": partial(integers, bits=8),
    "fp8": fp8,
}
