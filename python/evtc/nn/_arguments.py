"""What the layers demand of their arguments."""

from collections.abc import Callable, Collection

import torch
from torch import Tensor

from .._error import Error
from ._expert_programs import ACTIVATIONS, Gating

Shapes = dict[str, tuple[int, ...]]

TYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


def require_tensor(label: str, tensor: object, dtypes: Collection[torch.dtype]) -> None:
    if not isinstance(tensor, Tensor):
        raise Error(f"{label} must be a PyTorch tensor, not {type(tensor).__name__}")
    if hasattr(tensor, "device_mesh"):
        raise Error(f"{label} is a DTensor, which evtc.nn cannot take: pass each tensor's to_local()")
    if tensor.dtype not in dtypes:
        raise Error(f"{label} is {tensor.dtype}, but must be {' or '.join(map(str, dtypes))}")


def require_types(tensors: dict[str, Tensor]) -> None:
    """Of a layer of experts. `hidden` comes first."""
    hidden = tensors["hidden"]
    for name, tensor in tensors.items():
        require_tensor(f"'{name}'", tensor, (torch.int32, torch.int64) if name == "indices" else tuple(TYPES))
        if tensor.device != hidden.device:
            raise Error(f"'{name}' is on {tensor.device}, but 'hidden' is on {hidden.device}")
        if name in ("gate_up", "down") and tensor.dtype != hidden.dtype:
            raise Error(f"'{name}' is {tensor.dtype}, but 'hidden' is {hidden.dtype}")


def routed_shapes(tensors: dict[str, Tensor], size: int) -> Shapes:
    """Those that the tokens and their choices must have."""
    hidden, indices = tensors["hidden"], tensors["indices"]
    if indices.dim() == 0 or indices.shape[-1] == 0:
        raise Error(f"'indices' must end in each token's choices, but its shape is {tuple(indices.shape)}")
    tokens = hidden.shape[:-1]
    return {"hidden": (*tokens, size), "indices": (*tokens, indices.shape[-1]), "weights": tuple(indices.shape)}


def require_shapes(tensors: dict[str, Tensor], expected: Shapes, reason: Callable[[], str]) -> None:
    for name, shape in expected.items():
        if name in tensors and tuple(tensors[name].shape) != shape:
            raise Error(
                f"'{name}' has the shape {tuple(tensors[name].shape)}, but must have {shape}: 'hidden' is "
                f"{tuple(tensors['hidden'].shape)}, and {reason()}"
            )


def gating_of(activation: str, alpha: float, limit: float | None, interleaved: bool) -> Gating:
    if activation not in ACTIVATIONS:
        raise Error(f"there is no activation {activation!r}; experts has {', '.join(ACTIVATIONS)}")
    return Gating(activation, alpha if activation == "gpt_oss" else None, limit, interleaved)
