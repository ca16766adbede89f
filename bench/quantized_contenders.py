"""Each contender's way to compute a quantised problem, and what its result is held against."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import expert_layers
import torch
from compare import Expected, product_error, typical_size
from expert_layers import GPT_OSS_ALPHA, GPT_OSS_LIMIT, Layer
from products import bare_fp8_product
from quantized_cases import Case
from quantized_weights import GROUP, WEIGHTS, fp8, mxfp4, near, spread
from ragged import exact_ragged_product
from torch import Tensor
from torch.nn import functional

import evtc
import evtc.nn

REQUANTISED_TOLERANCE = 0.1  # Humming chooses scales of its own, and so rounds each weight to 4 bits again
GPT_OSS_CHOSEN = 4
FP8_PROGRAMS = {
    "fp8": "D: bf16 = matmul(A, B, scale_a=sa, scale_b=sb)",
    "fp8-groups": "D: bf16 = matmul(A, B, offsets=ends, scale_a=sa, scale_b=sb)",
    "fp8-swiglu": """
gate, up = chunk(matmul(A[rows], B, offsets=ends, scale_a=sa[rows], scale_b=sb), 2)
blocks = reshape(silu(gate) * up, (size(0), -1, 128))
steps: f32 = maximum(max(abs(blocks), dim=-1), 1e-4) / 448
D: e4m3 = reshape(blocks / steps[..., None], (size(0), -1))
return D, steps""",
}

Call = Callable[[], Any]
Options = dict[str, Any]


class Missing(Exception):
    """A peer that this machine lacks."""


class Contender(NamedTuple):
    make: Callable[[], Call]  # each call has tensors of its own
    nbytes: int  # of those tensors
    complaints: Callable[[Any], list[str]] | None = None


def by_elements(exact: Tensor, dtype: str, k: int) -> Callable[[Tensor], list[str]]:
    expected = Expected(exact, product_error(dtype, k) * (exact.abs() + typical_size(exact)), None, False)
    return lambda result: [f"the output {complaint}"] if (complaint := expected.complaint(result)) else []


def by_rows(exact: Tensor, tolerance: float = expert_layers.TOLERANCE) -> Callable[[Tensor], list[str]]:
    return lambda result: expert_layers.complaints({"output": exact.float()}, {"output": result}, tolerance)


def _humming(values: Tensor) -> Any:
    try:
        module = importlib.import_module("humming.layer")
    except ImportError as error:
        raise Missing(f"{error}: pip install humming-kernels") from None
    (n, k), config = values.shape, {"dtype": "int4", "group_size": GROUP}
    layer = module.HummingLayer(shape_n=n, shape_k=k, weight_config=config, torch_dtype=torch.bfloat16)
    layer.to(values.device).load_from_unquantized(values.bfloat16())
    layer.transform()
    return layer


def weights_only(case: Case, name: str, options: Options, device: str) -> Contender:
    x = torch.randn(case.m, case.k, dtype=torch.bfloat16, device=device)
    checkpoint = WEIGHTS.get(name, WEIGHTS["int4"])((case.n, case.k), device)
    values, nbytes = checkpoint.values, checkpoint.nbytes + x.nbytes
    exact = x.double() @ values.double().T
    if name == "humming":
        return Contender(lambda: partial(_humming(values), x.clone()), nbytes, by_rows(exact, REQUANTISED_TOLERANCE))
    check = by_elements(exact, "bf16", case.k)
    if name == "bare":
        return Contender(lambda: partial(functional.linear, x.clone(), values.bfloat16()), 2 * values.numel(), check)
    return Contender(lambda: partial(checkpoint.layer(options), x.clone()), nbytes, check)


def _cublaslt(a: Tensor, b: Tensor, sa: Tensor, sb: Tensor) -> Call:
    call = partial(torch._scaled_mm, a, b, sa, sb, out_dtype=torch.bfloat16)
    try:
        call()
    except (RuntimeError, ValueError) as error:
        raise Missing(f"PyTorch has no such product: {str(error).splitlines()[0]}") from None
    return call


def block_scaled(case: Case, name: str, options: Options, device: str) -> Contender:
    """Activations come quantised, with their scales contiguous along m. The groups are equal."""
    m, n, k, is_fused = case.m, case.n, case.k, case.kind == "fp8-swiglu"
    checkpoint = fp8((case.experts, n, k) if case.experts else (n, k), device)
    b, sb = (checkpoint.tensors[each].mT for each in ("weight", "weight_scale_inv"))
    tokens = m // 2 if is_fused and name != "bare" else m
    a, sa = torch.randn(tokens, k, device=device).to(b.dtype), near(1, (k // GROUP, tokens), device).T
    nbytes = checkpoint.nbytes + a.nbytes + 2 * m * n
    if name == "bare":
        return Contender(lambda: bare_fp8_product(a.clone(), (b[0] if case.experts else b).clone()), nbytes)

    left, routed = a.double() * spread(sa, GROUP), {}
    if case.experts:
        routed["ends"] = torch.arange(1, case.experts + 1, dtype=torch.int32, device=device) * m // case.experts
    if is_fused:
        groups = (torch.randperm(tokens, device=device)[: m // case.experts].sort().values for _ in range(case.experts))
        routed["rows"] = torch.cat(list(groups)).int()
        left = left[routed["rows"]]
    right = checkpoint.values.mT
    exact = exact_ragged_product(left, right, routed["ends"]) if case.experts else left @ right.double()
    if name == "cublaslt":
        return Contender(lambda: _cublaslt(*map(torch.clone, (a, b, sa, sb))), nbytes, by_elements(exact, "e4m3", k))

    def make() -> Call:
        return partial(
            evtc.gemm(FP8_PROGRAMS[case.kind], **options).prepare(B=b, sb=sb), a.clone(), sa=sa.clone(), **routed
        )

    if not is_fused:
        return Contender(make, nbytes, by_elements(exact, "e4m3", k))
    check = by_rows(functional.silu(exact[:, : n // 2]) * exact[:, n // 2 :])
    return Contender(make, nbytes, lambda result: check(result[0].float() * spread(result[1], GROUP)))


def gpt_oss(case: Case, name: str, options: Options, device: str) -> Contender:
    """The whole layer, with its sort. `read` sums as many bytes as the chosen experts' weights and scales have."""
    layer = Layer("gpt-oss", case.n, case.k, case.experts, GPT_OSS_CHOSEN, case.m)
    x = expert_layers.batch_of(layer, device)
    expert_layers.route(layer, x, 0)
    x = {key: tensor.detach() for key, tensor in x.items()}
    parts, nbytes = [], 0
    for part, shape in (("gate_up", (2 * layer.width, layer.size)), ("down", (layer.size, layer.width))):
        checkpoint = mxfp4((layer.experts, *shape), device)
        bias = torch.randn(layer.experts, shape[0], dtype=torch.bfloat16, device=device)
        x |= {part: checkpoint.values.bfloat16().mT, f"{part}_bias": bias}
        parts.append(checkpoint.tensors | {"bias": bias})
        nbytes += checkpoint.nbytes // layer.experts * len(x["indices"].unique())
    if name == "read":
        return Contender(lambda: partial(torch.sum, torch.rand(nbytes // 4, device=device)), nbytes)

    def make() -> Call:
        gating: Options = {"activation": "gpt_oss", "alpha": GPT_OSS_ALPHA, "limit": GPT_OSS_LIMIT, "interleaved": True}
        experts: Any = evtc.nn.QuantizedExperts(parts[0], parts[1], "mxfp4", **gating, options=options)
        return partial(experts, x["hidden"], x["indices"], x["weights"])

    return Contender(make, nbytes, by_rows(expert_layers.reference(layer, x, trains=False)["output"]))


def contender_of(case: Case, name: str, options: Options, device: str) -> Contender:
    torch.manual_seed(0)
    return {"weights": weights_only, "gpt-oss": gpt_oss}.get(case.kind, block_scaled)(case, name, options, device)
