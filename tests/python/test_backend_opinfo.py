"""PyTorch's own samples of its operators, through the back end. EVTC_OPINFO_SAMPLES=all runs every one."""

import os
import random

import pytest
from backend_helpers import compiled, torch
from graph_case import TYPES, weighted_gradients
from graph_fuzz import tf32
from graph_judge import fault_of_values

pytest.importorskip("expecttest", reason="PyTorch's samples need expecttest")

from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

with torch.backends.__allow_nonbracketed_mutation():  # the import would freeze PyTorch's flags for every other test
    from torch.testing._internal.common_methods_invocations import op_db

PRODUCTS = """mm bmm addmm baddbmm addbmm matmul einsum tensordot linear conv1d conv2d conv3d conv_transpose1d
    conv_transpose2d conv_transpose3d"""
OPERATORS = """abs floor ceil round relu isnan exp exp2 expm1 log log2 log1p sqrt rsqrt erf erfc sin cos tanh sigmoid
    neg reciprocal sign lt le gt ge eq ne maximum minimum clamp clamp_min clamp_max add sub rsub mul div pow square
    addcmul where masked_fill logical_and logical_or logical_not float half bfloat16 bool clone contiguous sum mean amax
    amin var_mean softmax log_softmax logsumexp layer_norm rms_norm batch_norm gelu silu leaky_relu hardswish hardtanh
    softplus elu mish glu cross_entropy view reshape permute transpose squeeze unsqueeze expand chunk split narrow"""
PRODUCTS, OPERATORS = PRODUCTS.split(), OPERATORS.split()
SAMPLES = os.environ.get("EVTC_OPINFO_SAMPLES", "1")


def short_name(info):
    return info.name.removeprefix("nn.functional.")


def is_translated(info):
    """Outer products, which that variant's samples are, reach the back end as multiplications."""
    return short_name(info) in (*PRODUCTS, *OPERATORS) and info.variant_test_name != "triton_optimized"


def is_float(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def with_22_bits(tensor):
    """As many as two tf32 hold, so that a GPU's f32 product with the identity is exact."""
    return (
        (tensor.detach().contiguous().view(torch.int32) & ~3).view(tensor.dtype)
        if tensor.dtype == torch.float32
        else tensor
    )


def as_function(info, sample):
    """An operator's first operand comes from a product with the identity, so that it is an epilogue."""
    leaves, form = tree_flatten((sample.input, sample.args, sample.kwargs))
    shape = None if short_name(info) in PRODUCTS else leaves[0].shape
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    tensors, operator = [leaves[place] for place in places], info.op
    if shape is not None:
        tensors = list(map(with_22_bits, tensors))
        rows = torch.nn.functional.pad(tensors[0].reshape(-1, (1, *shape)[-1]), (0, 1))
        tensors = [rows, *tensors[1:], torch.eye(rows.shape[1], rows.shape[1] - 1).to(rows)]

    def function(*given):
        filled = list(leaves)
        for place, tensor in zip(places, given, strict=False):
            filled[place] = tensor
        if shape is not None:
            filled[0] = (given[0] @ given[-1]).view(shape)
        first, arguments, keywords = tree_unflatten(filled, form)
        return operator(first, *arguments, **keywords)

    return function, tensors


def results_of(function, tensors, has_backward):
    inputs = {
        f"x{place}": each.detach().requires_grad_(has_backward and is_float(each)) for place, each in enumerate(tensors)
    }
    outputs = {f"v{place}": each for place, each in enumerate(tree_leaves(function(*inputs.values())))}
    return weighted_gradients(outputs, inputs)


def fault_in(info, sample, has_backward):
    """And the products that evtc took."""
    function, tensors = as_function(info, sample)
    try:
        results_of(function, tensors, has_backward)
    except RuntimeError:  # it has no gradient for some operand, such as a weight of cross_entropy
        has_backward = False

    def run(wide):
        return results_of(
            function, [each.to(wide) if wide and is_float(each) else each for each in tensors], has_backward
        )

    fused, report = compiled(function)
    results = results_of(fused, tensors, has_backward)
    failures = [each.reason for each in report.decisions if "failed" in each.reason]
    fault = fault_of_values(results, run)
    return fault or next(iter(failures), None), sum(decision.taken for decision in report.decisions)


def can_follow_a_product(sample):
    return is_float(sample.input) and sample.input.numel() > 0


@pytest.mark.parametrize("dtype", TYPES.values(), ids=TYPES)
@pytest.mark.parametrize("info", list(filter(is_translated, op_db)), ids=lambda info: info.full_name)
def test_samples(info, dtype, place, record_property):
    if dtype not in info.supported_dtypes(place):
        pytest.skip(f"PyTorch has no {info.full_name} for {dtype}")
    torch.manual_seed(0)
    samples = list(info.sample_inputs(place, dtype))
    samples = samples if short_name(info) in PRODUCTS else list(filter(can_follow_a_product, samples))
    if SAMPLES != "all":
        samples = random.Random(str(dtype)).sample(samples, min(int(SAMPLES), len(samples)))
    taken = 0
    for sample in samples:
        with tf32((False, False)):
            fault, count = fault_in(info, sample, dtype in info.supported_backward_dtypes(place))
        assert fault is None, sample.summary()
        taken += count
    record_property("samples", len(samples))
    assert taken or SAMPLES != "all"
