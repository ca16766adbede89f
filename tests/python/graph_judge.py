"""Judges compiled results by how far eager mode's lie from those in f64.

One eager run says little about a single element: its error there may be 0 by luck, and a near tie may fall either way.
So where that is not enough, eager mode runs again and again with each inexact result rounded at random.
"""

import contextlib
import itertools
import zlib
from dataclasses import replace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
TIMES_EAGERS_ERROR = 4
RUNS = (0, 8, 120)  # more follow only while some element is still suspect
EXACT = ("empty", "new_", "full", "masked_fill", "where", "clamp", "scatter")
ROUNDED_CORRECTLY = ("add", "sub", "rsub", "mul")
F32_NOISE = 2.0**-22  # the functions' own, relative
F64_NOISE = 2.0**-48  # absolute: far out, 1 + tanh(x) is 0 even in f64, though a GELU is not


def name_of(operator):
    return operator.overloadpacket.__name__


def _is_float(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _widened(arguments, dtype):
    def widen(value):
        is_float_type = isinstance(value, torch.dtype) and value.is_floating_point
        return value.to(dtype) if _is_float(value) else dtype if is_float_type else value

    return tree_map(widen, arguments)


@contextlib.contextmanager
def default_type(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


class RandomRounding(TorchDispatchMode):
    """The same operands get the same errors within a run, so a run agrees with itself as eager mode does."""

    def __init__(self, number):
        super().__init__()
        self.number = number

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if operator is aten.topk.default:  # the order of equals is unspecified
            x = arguments[0].double().clamp(-1e300, 1e300)
            indices = operator(x + (x.abs() + 1e-30) * 1e-12 * self.uniform(x), *arguments[1:], **keywords)[1]
            return arguments[0].gather(arguments[2] if len(arguments) > 2 else -1, indices), indices
        if operator is aten.addcmul.default:  # which PyTorch 2.11 hands to a back end in two roundings
            with self:
                return arguments[0] + keywords.get("value", 1) * arguments[1] * arguments[2]
        result = operator(*arguments, **keywords)
        leaves = tree_leaves((arguments, keywords))
        if operator.is_view or operator._schema.is_mutable or name_of(operator).startswith(EXACT):
            return result
        if not any(isinstance(each, torch.Tensor) for each in leaves) or not any(map(_is_float, tree_leaves(result))):
            return result
        if operator is aten._softmax.default or operator is aten._log_softmax.default:
            arguments = (*arguments[:2], False)
        if name_of(operator) in ROUNDED_CORRECTLY:  # 45 * 0.3 is exact in f64, but not with the 0.3 that f32 holds
            arguments = tuple(torch.tensor(each).float().item() if type(each) is float else each for each in arguments)
        wider = []
        for dtype in (torch.float32, torch.float64):
            with default_type(dtype):
                wide_arguments, wide_keywords = _widened((arguments, keywords), dtype)
                wider.append(operator(*wide_arguments, **wide_keywords))
        return tree_map(lambda *each: self.rounded(*each, operator), result, *wider)

    def uniform(self, like):
        seed = zlib.crc32(like.cpu().contiguous().numpy().tobytes(), self.number)
        return (torch.rand(like.shape, generator=torch.Generator().manual_seed(seed)) * 2 - 1).to(like)

    def rounded(self, result, single, double, operator):
        if not _is_float(result) or result.shape != double.shape or not result.numel():
            return result
        error, size = (single - double).abs().nan_to_num(0, 0, 0), double.abs().nan_to_num(0, 0, 0)
        is_pointwise = torch.Tag.pointwise in operator.tags or operator is aten._to_copy.default
        if not is_pointwise and error.dim():  # another order of summation errs as much, but elsewhere
            last_long_axis = max((axis for axis, extent in enumerate(error.shape) if extent > 1), default=-1)
            error = error.amax(last_long_axis, keepdim=True).expand_as(error)
        noise = torch.where(error > 0, 2 * error + F32_NOISE * size, 0) * (name_of(operator) not in ROUNDED_CORRECTLY)
        facts = torch.finfo(result.dtype)
        last_place = facts.eps * size.clamp(min=facts.tiny).log2().floor().exp2()
        noise = noise + torch.where(double.to(result.dtype) == double, 0, last_place / 2)
        drawn = self.uniform(double)
        agrees = (drawn * 1024).frac().abs() < 0.3  # as kernels often do, which matters to a test for equality
        if self.number % 8 >= 6:  # errors can all lie on one side
            drawn, agrees = drawn.abs() * (-1) ** self.number, torch.full_like(agrees, result.dtype != torch.float32)
        return torch.empty_like(result).copy_(torch.where(agrees, result.double(), double + noise * drawn))


class Bounds:
    """For one result: what is allowed of each element, given the honest results seen so far."""

    def __init__(self, truth, eager):
        self.truth, self.eager, self.dtype = truth.double(), eager.double(), eager.dtype
        self.error, self.is_open = torch.zeros_like(self.truth), torch.zeros_like(self.truth, dtype=torch.bool)
        self.include(eager)

    def include(self, honest):
        honest = honest.double()
        error = (honest - self.truth).abs()
        self.is_open |= ~error.isfinite() & ~_same(honest, self.truth)  # one overflows or is NaN, and the other not
        self.error = torch.maximum(self.error, error.nan_to_num(0, 0, 0))

    def suspects(self, result):
        result, size = result.double(), self.truth.abs().nan_to_num(0, 0, 0)
        shares = (self.error / size)[(self.error > 0) & (size > 0)]
        usual = shares.median().clamp(max=2**-9) * size if shares.numel() else 0  # a rounding can be lucky in every run
        allowed = TIMES_EAGERS_ERROR * torch.maximum(self.error, usual * (self.error > 0))
        if self.dtype.is_floating_point:
            facts = torch.finfo(self.dtype)
            allowed = allowed + facts.eps * size + facts.tiny * facts.eps + F64_NOISE
        is_near = (result - self.truth).abs() <= allowed
        return ~(is_near | self.is_open | _same(result, self.eager) | _same(result, self.truth))


def _same(left, right):
    return (left == right) | (left.isnan() & right.isnan())


def _long_strides(tensor):
    return [stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True) if extent > 1]


def _fault_of_form(results, eager):
    for name, expected in eager.items():
        if name not in results:
            return f"{name} is missing"
        found = results[name]
        if (found.dtype, found.shape) != (expected.dtype, expected.shape):
            return f"{name} is {found.dtype} {tuple(found.shape)}, not {expected.dtype} {tuple(expected.shape)}"
    return None


def _fault_of_strides(case, results, eager):
    for name in case.outputs:
        if _long_strides(results[name]) != _long_strides(eager[name]):
            return f"{name} has strides {results[name].stride()}, not {eager[name].stride()}"
    return None


def fault_of_values(results, run):
    """`run` computes in eager mode, with all floats in the type that it is given, if any. Results are dicts."""
    eager = run(None)
    with default_type(torch.float64):
        truth = run(torch.float64)
    if fault := _fault_of_form(results, eager):
        return fault
    bounds = {name: Bounds(truth[name], eager[name]) for name in eager}
    numbers = itertools.count()
    for runs in RUNS:
        for number in itertools.islice(numbers, runs):
            with RandomRounding(number):
                honest = run(torch.float32 if number % 3 == 2 else None)  # as a fused kernel keeps its values
            for name, each in bounds.items():
                each.include(honest[name])
        suspects = {name: found for name, each in bounds.items() if (found := each.suspects(results[name])).any()}
        if not suspects:
            return None
    name, found = next(iter(suspects.items()))
    at = tuple(found.nonzero()[0].tolist())
    values = (
        f"{results[name][at].item()}, but {eager[name][at].item()} in eager mode and {truth[name][at].item()} in f64"
    )
    return f"{name} is wrong in {int(found.sum())} of {found.numel()} elements: at {at} it is {values}"


def _fault_of_decisions(case, results):
    """Whichever way a near tie falls, it must fall the same way in both passes."""
    for name in case.outputs:
        probe = next(
            (word for word in case.lines.get(name, "").split(", ") if word in case.inputs and word[0] == "p"), ""
        )
        is_alone = sum(name in text for text in case.lines.values()) == 0
        if f"{probe}.grad" in results and is_alone:
            differing = int(((results[name] != 0) != (results[f"{probe}.grad"] != 0)).sum())
            if differing:
                return f"the backward pass decides otherwise than the forward pass in {differing} elements of {name}"
    return None


def fault_of(case, results):
    """What is wrong with the results of the compiled case, or None."""
    # An input is all NaN where a factor of 0 keeps it from being read, though some builds of eager mode do read it.
    case = replace(
        case,
        inputs={name: torch.zeros_like(each) if each.isnan().all() else each for name, each in case.inputs.items()},
    )
    functions = {wide: case.function(wide, checkpoints=False) for wide in (None, torch.float32, torch.float64)}
    # Eager mode casts an input once, and so adds its gradients in 16 bits. PyTorch traces a cast for each use.
    ways = itertools.cycle([case, replace(case, caches_casts=False)])

    def run(wide):
        return next(ways).run(functions[wide], wide)

    fault = fault_of_values(results, run)
    return fault or _fault_of_decisions(case, results) or _fault_of_strides(case, results, run(None))
