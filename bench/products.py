"""accum by itself, in PyTorch: cuBLAS for a GEMM and cuDNN for a convolution."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace as Inputs

import torch
from problems import Convolution, Problem
from ragged import dense_operands, exact_ragged_product
from roles import writes_product
from tensors import empty
from torch import Tensor
from torch.nn import functional
from workload import Workload

Operands = Callable[[Inputs], tuple[Tensor, Tensor]]

# What each workload that writes its product multiplies. The groups of these end at `ends`.
RAGGED_OPERANDS: dict[str, Operands] = {
    "experts-decode": lambda x: (x.A[x.rows], x.B),
    "experts-down": lambda x: (x.A, x.B),
    "experts-product": lambda x: (x.A, x.B),
    "experts-swiglu": lambda x: (x.A[x.rows], x.B),
    "experts-wgrad": lambda x: (x.A.T, x.B[x.rows]),
    "experts-wide": lambda x: (x.A[x.rows], x.B),
}
OPERANDS: dict[str, Operands] = {
    **RAGGED_OPERANDS,
    "gathered-rows": lambda x: (x.A[x.rows], x.B),
    "lora": lambda x: (torch.cat((x.A, x.U), dim=-1), torch.cat((x.B, x.V), dim=0)),
    "swiglu-pair": lambda x: (x.A, torch.cat((x.B, x.Up), dim=-1)),
}
GROUPED_BARE = "experts-decode"  # its time goes on reading many matrices, where a dense product would read one


def operands_of(workload: Workload, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    if workload.name in OPERANDS:
        return OPERANDS[workload.name](Inputs(**inputs))
    return inputs["A"], inputs["B"]


def bare_operands(workload: Workload, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Those of a written product are made beforehand, dense and in the problem's layouts."""
    if not writes_product(workload.text.decode(errors="replace")):
        return inputs["A"], inputs["B"]
    a, b = (empty(each, str(inputs["A"].device)) for each in workload.problem.operands(workload.dtype))
    if workload.name in OPERANDS:
        left, right = operands_of(workload, inputs)
    else:  # a program of one's own, whose operands are known only by their sizes
        left, right = (torch.randn(each.shape, device=each.device) for each in (a, b))
    return a.copy_(left), b.copy_(right)


def configure_libraries(dtype: str) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = dtype == "tf32"
    torch.backends.cudnn.benchmark = True


def convolve(problem: Convolution, a: Tensor, b: Tensor) -> Tensor:
    """The tensors stay channels last in memory, and PyTorch sees them through views in its own order."""
    a, b = a.movedim(-1, 1), b.movedim(-1, 1)
    settings = problem.stride, problem.pad, problem.dilation, False, [0] * len(problem.pad), problem.groups
    if problem.kind == "fprop":
        return torch.convolution(a, b, None, *settings).movedim(1, -1)
    of_input = problem.kind == "dgrad"
    unread = a.new_empty(problem.accum_shape).movedim(-1, 1)  # gives only its shape and its layout
    activation, weight = (unread, b) if of_input else (b, unread)
    wanted = [of_input, not of_input, False]
    gradients: list[Tensor] = torch.ops.aten.convolution_backward(a, activation, weight, None, *settings, wanted)
    return gradients[wanted.index(True)].movedim(1, -1)


def exact_product(problem: Problem, a: Tensor, b: Tensor) -> Tensor:
    if not isinstance(problem, Convolution):
        return a.double() @ b.double()
    with torch.backends.cudnn.flags(enabled=True, benchmark=False):  # a search in f64 takes long
        return convolve(problem, a.double(), b.double())


def exact_accum(workload: Workload, inputs: dict[str, Tensor]) -> Tensor:
    a, b = operands_of(workload, inputs)
    if workload.name in RAGGED_OPERANDS:
        return exact_ragged_product(a, b, inputs["ends"])
    return exact_product(workload.problem, a, b)


def has_stand_in(workload: Workload) -> bool:
    """Whether its bare product has other values than its accum."""
    return workload.name in RAGGED_OPERANDS and workload.name != GROUPED_BARE


def exact_stand_in(workload: Workload, inputs: dict[str, Tensor]) -> Tensor:
    return exact_product(workload.problem, *dense_operands(*operands_of(workload, inputs)))


def bare_fp8_product(a: Tensor, b: Tensor) -> Callable[[], Tensor]:
    one, output = torch.ones((), device=a.device), a.new_empty(len(a), b.shape[1], dtype=torch.bfloat16)
    return partial(torch._scaled_mm, a, b, one, one, out_dtype=torch.bfloat16, out=output)


def bare_product(problem: Problem, a: Tensor, b: Tensor) -> Callable[[], Tensor]:
    if isinstance(problem, Convolution):
        return partial(convolve, problem, a, b)
    output = partial(torch.empty, problem.accum_shape, device=a.device)
    if not a.is_floating_point():
        return partial(torch._int_mm, a, b, out=output(dtype=torch.int32))
    if a.element_size() == 1:
        return bare_fp8_product(a, b)
    return partial(torch.matmul, a, b, out=output(dtype=a.dtype))


def bare_call(workload: Workload, inputs: dict[str, Tensor]) -> Callable[[], Tensor]:
    if workload.name == GROUPED_BARE:
        return partial(functional.grouped_mm, *operands_of(workload, inputs), offs=inputs["ends"])
    if has_stand_in(workload):
        a, b = dense_operands(*operands_of(workload, inputs))
        return partial(torch.matmul, a, b, out=a.new_empty(len(a), b.shape[1]))
    return bare_product(workload.problem, *bare_operands(workload, inputs))
