"""Offers `experts` to the transformers library, as experts_implementation="evtc"."""

from typing import Any

import torch

from .._error import Error
from ._experts import experts

_ACTIVATION_OF_CLASS = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
    "ReLU": "relu",
}


def _refusal(module: Any, reason: str) -> Error:
    return Error(f"experts_implementation='evtc' cannot run {type(module).__name__}, which {reason}")


def _gate_function(kind: Any) -> str:
    return str(kind._apply_gate.__qualname__)


torch.compiler.assume_constant_result(_gate_function)  # Dynamo cannot read a function's qualified name


def _gating(module: Any) -> dict[str, Any]:
    """The library gives it only as code, so evtc must recognise that."""
    function = _gate_function(type(module))
    if function == "GptOssExperts._apply_gate":
        return {"activation": "gpt_oss", "alpha": module.alpha, "limit": module.limit, "interleaved": True}
    if function != "_default_apply_gate":
        raise _refusal(module, f"gates by a function of its own, {function}")
    activation = type(module.act_fn).__name__
    if activation not in _ACTIVATION_OF_CLASS:
        raise _refusal(module, f"has the activation {activation}")
    return {"activation": _ACTIVATION_OF_CLASS[activation]}


def _forward(
    module: Any, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> torch.Tensor:
    if not getattr(module, "has_gate", True):
        raise _refusal(module, "has no gate")
    if getattr(module, "has_post_expert_norm", False):
        raise _refusal(module, "normalises each expert's result")
    result = experts(
        hidden_states,
        module.gate_up_proj,
        module.down_proj,
        top_k_index,
        top_k_weights,
        transposed=module.is_transposed,
        gate_up_bias=module.gate_up_proj_bias if module.has_bias else None,
        down_bias=module.down_proj_bias if module.has_bias else None,
        **_gating(module),
    )
    return result.to(hidden_states.dtype)  # as the library's own do under autocast


def register() -> None:
    try:
        from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS
    except ImportError:  # it is not installed, or is older than that interface
        return
    ALL_EXPERTS_FUNCTIONS.register("evtc", _forward)
