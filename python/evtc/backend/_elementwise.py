"""ATen's element-wise operators, as they are after Inductor's decompositions, in evtc's language."""

from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node
from torch.utils._python_dispatch import _disable_current_modes

from .. import _core
from ._consistency import REPEATED, is_repeated
from ._graph import TYPE_NAMES, Refusal, arguments_of, is_plain_tensor, name_of, tensor_of
from ._terms import ADD, COPY, CUBE, MULTIPLY, MULTIPLY_ADD, SQUARE, SUBTRACT


class Formula(NamedTuple):
    template: str
    operands: tuple[Any, ...]  # nodes and numbers
    primitives: str  # that the template comes to, with spaces between them
    operand_type: torch.dtype | None = None  # to which eager mode converts all but a condition

    @property
    def instructions(self) -> int:
        """About how many for an element."""
        return sum(map(_core.primitive_cost, self.primitives.split()))


_FUNCTIONS = ["abs", "floor", "ceil", "round", "isnan", "exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "rsqrt"]
_FUNCTIONS += ["erf", "erfc", "sin", "cos", "tanh", "sigmoid"]
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_TEMPLATES = {
    **{name: (name + "({0})", name) for name in _FUNCTIONS},
    **{name: (f"{{0}} {sign} {{1}}", "less") for name, sign in _COMPARISONS.items()},
    **dict.fromkeys(("maximum", "clamp_min"), ("maximum({0}, {1})", "maximum")),
    **dict.fromkeys(("minimum", "clamp_max"), ("minimum({0}, {1})", "minimum")),
    "relu": ("relu({0})", "maximum"),
    "add": (ADD, "add"),
    "sub": (SUBTRACT, "subtract"),
    "mul": (MULTIPLY, "multiply"),
    "div": ("{0} / {1}", "divide"),
    "neg": ("-{0}", "negative"),
    "reciprocal": ("1.0 / {0}", "divide"),
    "pow": ("{0} ** {1}", "power"),
    "sign": ("cast(({0} > 0) - ({0} < 0), f32)", "greater less subtract"),
    "fma": (MULTIPLY_ADD, "multiply_add"),
    "where": ("where({0}, {1}, {2})", "where"),
    "logical_and": ("({0} != 0) & ({1} != 0)", "bitwise_and"),
    "logical_or": ("({0} != 0) | ({1} != 0)", "bitwise_or"),
    "logical_not": ("{0} == 0", "equal"),
    "bitwise_and": ("{0} & {1}", "bitwise_and"),
    "bitwise_or": ("{0} | {1}", "bitwise_or"),
    "bitwise_not": ("~{0}", "invert"),
}
_GIVING_BOOL = {*_COMPARISONS, "isnan", *(name for name in _TEMPLATES if name.startswith(("logical", "bitwise")))}
_POWERS: dict[float, tuple[str, str]] = {1: (COPY, ""), 2: (SQUARE, "multiply"), 3: (CUBE, "multiply multiply")}
_POWERS |= {0.5: _TEMPLATES["sqrt"], -0.5: _TEMPLATES["rsqrt"]}
_READABLE_TYPES = {*TYPE_NAMES, torch.int8, torch.uint8, torch.int32, torch.int64}
_EXACT = {*_GIVING_BOOL, "abs", "neg", "sign", "floor", "ceil", "round", "relu", "where", "convert_element_type"}
_EXACT |= {"clone", "maximum", "minimum", "clamp_min", "clamp_max", "amax", "amin"}


def constant_of(operand: Any) -> float | None:
    """The number that an operand is, or that was rounded to fill it."""
    if isinstance(operand, Node) and name_of(operand) in ("full", "scalar_tensor"):
        dtype, number = tensor_of(operand).dtype, operand.args[name_of(operand) == "full"]
        if not isinstance(number, int | float) or dtype not in TYPE_NAMES:
            return None
        return bool(number) if dtype == torch.bool else float(number)
    return operand if isinstance(operand, int | float) else None


def check_readable(operand: Any, reader: Node) -> None:
    if constant_of(operand) is not None:
        return
    if tensor_of(operand) is None or not is_plain_tensor(operand):
        raise Refusal("an operand is neither a constant nor a tensor of known size")
    if tensor_of(operand).dtype not in _READABLE_TYPES:
        raise Refusal(f"an operand is {str(tensor_of(operand).dtype).removeprefix('torch.')}")
    if tensor_of(operand).device != tensor_of(reader).device:
        raise Refusal("an operand is on another device")


def _cast(node: Node) -> Formula:
    if tensor_of(node).dtype == torch.bool:
        return Formula("{0} != 0", node.args[:1], "not_equal")
    return Formula(COPY, node.args[:1], "" if tensor_of(node.args[0]).is_floating_point() else "cast", torch.float32)


def _holds(dtype: torch.dtype, operand: Any) -> bool:
    """Whether an integer type holds the operand, which eager mode would otherwise wrap."""
    if isinstance(operand, Node):
        return bool(torch.promote_types(dtype, tensor_of(operand).dtype) == dtype)
    return bool(dtype == torch.bool or torch.iinfo(dtype).min <= operand <= torch.iinfo(dtype).max)


def _operand_type(node: Node, operands: tuple[Any, ...]) -> torch.dtype:
    if name_of(node) not in _GIVING_BOOL:
        return tensor_of(node).dtype
    values = [tensor_of(operand) if isinstance(operand, Node) else operand for operand in operands]
    dtype = torch.result_type(values[0], values[-1])
    if not (dtype.is_floating_point or all(_holds(dtype, operand) for operand in operands)):
        raise Refusal("an operand does not fit in the integer type of the other")
    return dtype


def _divides_by_a_reciprocal(node: Node) -> bool:
    """As eager mode does on a GPU."""
    divisor = node.args[1]
    return tensor_of(node).is_cuda and isinstance(divisor, int | float) and 2**-100 < abs(divisor) < 2**100


def _argument_of_silu(node: Node) -> Node | None:
    """The x of x / (exp(-x) + 1) in f32, as PyTorch decomposes SiLU."""
    if name_of(node) != "div" or node.kwargs or tensor_of(node).dtype != torch.float32:
        return None
    x, part = node.args
    for name, others in (("add", (1,)), ("exp", ()), ("neg", ())):
        if not isinstance(part, Node) or (name_of(part), part.args[1:], len(part.users)) != (name, others, 1):
            return None
        if part.kwargs or tensor_of(part).dtype != torch.float32:
            return None
        part = part.args[0]
    return x if part is x else None


def _is_within_silu(node: Node) -> bool:
    for _ in range({"add": 1, "exp": 2}.get(name_of(node), 0)):
        node = next(iter(node.users), node)
    return _argument_of_silu(node) is not None


def _formula(node: Node) -> Formula:
    name = name_of(node)
    if name in ("convert_element_type", "clone"):
        return _cast(node)
    if name not in _TEMPLATES:
        raise Refusal("the language has no such operation")
    if (name in _GIVING_BOOL) != (tensor_of(node).dtype == torch.bool):
        raise Refusal("it does arithmetic on bools")
    arguments = arguments_of(node)
    if arguments.get("rounding_mode") or "decimals" in arguments:
        raise Refusal("the language does not round in that way")
    if name in ("add", "sub") and arguments["alpha"] != 1:
        return Formula(_TEMPLATES[name][0] + " * {2}", (*node.args[:2], arguments["alpha"]), "multiply add")
    if name == "pow" and node.args[1] in _POWERS:
        return Formula(_POWERS[node.args[1]][0], node.args[:1], _POWERS[node.args[1]][1])
    if name == "div" and _divides_by_a_reciprocal(node):
        return Formula(MULTIPLY, (node.args[0], 1 / node.args[1]), "multiply")
    if x := _argument_of_silu(node):
        return Formula("silu({0})", (x,), "sigmoid multiply")
    template, primitives = _TEMPLATES[name]
    return Formula(template, node.args, "" if _is_within_silu(node) else primitives)


def formula_of(node: Node) -> Formula:
    if tensor_of(node) is None or not name_of(node):
        raise Refusal("the language has no such operation")
    formula = _formula(node)
    if tensor_of(node).dtype not in TYPE_NAMES:
        raise Refusal(f"its result is {str(tensor_of(node).dtype).removeprefix('torch.')}")
    for operand in formula.operands:
        check_readable(operand, node)
    if is_repeated(node) and not is_exact(node):
        raise Refusal(REPEATED)
    return formula._replace(operand_type=formula.operand_type or _operand_type(node, formula.operands))


def is_exact(node: Node) -> bool:
    """Whether any kernel would give the same bits."""
    return name_of(node) in _EXACT


def is_comparison(node: Node) -> bool:
    return name_of(node) in _GIVING_BOOL


def round_compared_numbers(graph: Graph) -> None:
    """Eager mode rounds a number to the type of a tensor before it compares them. Not every Inductor does."""
    for node in (node for node in graph.nodes if name_of(node) in _COMPARISONS):
        tensor, number = tensor_of(node.args[0]), node.args[1]
        if isinstance(number, int | float) and tensor.dtype in (torch.float16, torch.bfloat16):
            with _disable_current_modes():
                node.update_arg(
                    1, torch.tensor(float(number), dtype=torch.float32, device="cpu").to(tensor.dtype).item()
                )


def is_elementwise(node: Node) -> bool:
    try:
        formula_of(node)
    except Refusal:
        return False
    return True


def is_widening(node: Node) -> bool:
    return name_of(node) == "convert_element_type" and (
        tensor_of(node).element_size() > tensor_of(node.args[0]).element_size()
    )
