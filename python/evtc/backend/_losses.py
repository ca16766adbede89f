"""Gives a linear layer that only feeds a cross-entropy to evtc.nn, in Dynamo's graph, before autograd is traced."""

import math
import operator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node

from ._cost import has_known_rates
from ._graph import module_of
from ._report import Decision, Report
from ._shapes import count, same_shape

_FEWEST_BYTES = 64 << 20  # of logits. Fewer stay in L2, where storing them costs little
_ALL_LOGITS = 1 << 60  # bytes, so that none is computed twice
_KEEPING_ORDER = {"view", "reshape", "flatten", "contiguous", "float", "to"}
_CAPPING = (operator.mul, operator.truediv, torch.mul, torch.div, torch.tanh)
_PARAMETERS = ("input", "target", "weight", "size_average", "ignore_index", "reduce", "reduction", "label_smoothing")
_SETTINGS = {"ignore_index": int, "reduction": str, "label_smoothing": int | float}
_FLOATS = (torch.float16, torch.bfloat16, torch.float32)


class Loss(NamedTuple):
    linear: Node
    between: list[Node]
    operands: list[Node | None]  # the input, the weight and the bias
    target: Node
    settings: dict[str, Any]


def _value_of(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else None


def _keeps_the_logits(node: Node) -> bool:
    if node.op != "call_method" or node.target not in _KEEPING_ORDER or len(node.users) > 1:
        return False
    before, after = _value_of(node.args[0]), _value_of(node)
    is_exact = after.dtype in (before.dtype, torch.float32) and after.device == before.device
    is_a_view_of_bits = node.target == "view" and after.dtype != before.dtype
    return is_exact and not is_a_view_of_bits and same_shape(before.shape[-1:], after.shape[-1:])


def _operand(node: Any, *names: str) -> tuple[Any, Any]:
    """The tensor of one of these operations and its number, if any, if its result has one reader."""
    name = getattr(node.target, "__name__", node.target) if isinstance(node, Node) else ""
    is_own = isinstance(node, Node) and (node.op == "call_method" or node.target in _CAPPING)
    if not is_own or name not in names or node.kwargs or len(node.users) > 1:
        return None, None
    tensor, number = (*node.args, None)[:2]
    tensor, number = (number, tensor) if name == "mul" and not isinstance(tensor, Node) else (tensor, number)
    return (tensor, number) if isinstance(tensor, Node) else (None, None)


def _capped(node: Node) -> tuple[list[Node], float | None]:
    """The steps of cap * tanh(z / cap), from the last, and the cap."""
    tanh, cap = _operand(node, "mul")
    quotient, _ = _operand(tanh, "tanh")
    logits, divisor = _operand(quotient, "truediv", "div")
    is_a_cap = logits is not None and isinstance(cap, int | float) and cap == divisor and 0 < cap < math.inf
    return ([node, tanh, quotient], cap) if is_a_cap else ([], None)


def _can_wait(linear: Node, loss: Node) -> bool:
    """Whether nothing up to the loss may change the layer's tensors, or a mode such as autocast."""
    storages = {_value_of(operand).untyped_storage()._cdata for operand in linear.all_input_nodes}
    node = linear.next
    while node is not loss:
        tensors = [each for each in map(_value_of, node.all_input_nodes) if isinstance(each, torch.Tensor)]
        if not isinstance(_value_of(node), torch.Tensor | torch.SymInt) or not all(map(_is_plain, tensors)):
            return False
        if any(each.untyped_storage()._cdata in storages for each in tensors):
            return False
        node = node.next
    return True


def _is_plain(tensor: Any) -> bool:
    return (
        type(tensor) is FakeTensor
        and (tensor.is_cpu or tensor.is_cuda)
        and tensor.layout == torch.strided
        and count(tensor.shape) > 0
    )


def _read(node: Node) -> Loss | None:
    given = dict(zip(_PARAMETERS, node.args, strict=False)) | dict(node.kwargs)
    logits, target = given.pop("input"), given.pop("target")
    settings = {name: value for name, value in given.items() if value is not None}
    if not all(name in _SETTINGS and isinstance(value, _SETTINGS[name]) for name, value in settings.items()):
        return None
    if _value_of(logits).dim() != 2 or _value_of(target).dtype != torch.int64:
        return None
    between: list[Node] = []
    while True:
        steps, cap = ([logits], None) if _keeps_the_logits(logits) else _capped(logits)
        if not steps or (cap and "softcap" in settings):
            break
        between += steps
        logits, settings = steps[-1].args[0], settings | ({"softcap": cap} if cap else {})
    if logits.target is not F.linear or logits.kwargs or len(logits.users) > 1:
        return None
    operands = [*logits.args, None][:3]
    weight, bias = map(_value_of, operands[1:])
    if not all(_is_plain(_value_of(each)) for each in (*logits.all_input_nodes, target)):
        return None
    is_static = weight.dim() == 2 and all(isinstance(extent, int) for extent in weight.shape)
    is_a_head = is_static and (bias is None or same_shape(bias.shape, weight.shape[:1]))
    is_possible = is_a_head and _value_of(logits).dtype in _FLOATS and _can_wait(logits, node)
    return Loss(logits, between, operands, target, settings) if is_possible else None


def _is_worth_it(logits: torch.Tensor, arch: str | None) -> bool:
    is_on_a_gpu = logits.is_cuda and torch.cuda.is_available() and not torch.version.hip
    is_an_h100 = has_known_rates(logits.device) if is_on_a_gpu else (arch or "").strip("sm_a") == "90"
    return is_an_h100 and logits.element_size() == 2 and 2 * count(logits.shape) >= _FEWEST_BYTES


def _linear_loss(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    target: torch.Tensor,
    dtype: torch.dtype,
    **settings: Any,
) -> torch.Tensor:
    from ..nn import linear_cross_entropy  # which imports transformers

    rows = input.reshape(-1, input.shape[-1])
    return linear_cross_entropy(rows, weight, target, bias, memory=_ALL_LOGITS, **settings).to(dtype)


def _decision(loss: Loss, report: Report, force: bool) -> Decision:
    dtype = str(_value_of(loss.linear).dtype).removeprefix("torch.")
    shapes = ("x".join(map(str, _value_of(operand).shape)) for operand in loss.operands[:2])
    reason = f"{'forced' if force else 'its logits are large'}: it becomes evtc.nn.linear_cross_entropy, gradients too"
    product = f"linear {dtype} {' by '.join(shapes)}"
    return Decision(report.next_graph("loss"), module_of(loss.linear), product, True, reason, ("cross_entropy",))


def take_losses(module: GraphModule, force: bool, arch: str | None, report: Report | None) -> None:
    for node in module.graph.find_nodes(op="call_function", target=F.cross_entropy):
        try:
            loss = _read(node)
        except Exception:  # nothing has changed yet, and its products are still reported
            continue
        if loss is None or not (force or _is_worth_it(_value_of(loss.linear), arch)):
            continue
        if report is not None:
            report.decisions.append(_decision(loss, report, force))
        with module.graph.inserting_before(node):
            arguments = (*loss.operands, loss.target, _value_of(node).dtype)
            call = module.graph.call_function(_linear_loss, arguments, loss.settings)
        node.replace_all_uses_with(call, propagate_meta=True)
        for unused in (node, *loss.between, loss.linear):
            module.graph.erase_node(unused)
        module.recompile()
