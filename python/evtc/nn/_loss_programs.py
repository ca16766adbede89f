"""The programs of linear cross-entropy. Each works on a piece of the vocabulary, which starts at the word `first`.

G is the gradient of each token's own loss with respect to its logits, times `unit`. It has the operands' type, `dtype`.
"""

import math
from typing import NamedTuple

BLOCK = 256  # the words whose kept exponentials share an offset: a row of the fastest tile

# What lies in [-1, 1] is stored times this. A large vocabulary's probabilities would be f16's denormals.
UNITS = {"f32": 1.0, "bf16": 1.0, "f16": 2.0**15}

# An offset is never -inf, so that words which the bias masks give 0 and not NaN.
LOWEST = -float.fromhex("0x1.fffffep127")

_IS_TARGET = "index(-1) == (target - first)[:, None]"


class Form(NamedTuple):
    dtype: str
    has_bias: bool
    is_capped: bool
    is_smoothed: bool


def _logits(form: Form) -> str:
    """The cap keeps their order, so a reduction that picks one reads `raw`, and no tanh waits in a register."""
    return f"""A: {form.dtype}; B: {form.dtype}; first: i32
def bend(x): return {"tanh(x * (1 / cap))" if form.is_capped else "x"}
def capped(x): return {"cap * bend(x)" if form.is_capped else "x"}
raw = {"accum + bias" if form.has_bias else "accum"}
z = capped(raw)"""


def _exp(exponent: str) -> str:
    """Shorter than exp, whose further accuracy shows only in terms too small to count."""
    return f"exp2(({exponent}) * {math.log2(math.e)})"


def _times_slope(form: Form, value: str, raw: str) -> str:
    return f"({value}) * (1 - square(bend({raw})))" if form.is_capped else value


def _sums(form: Form, further: str = "") -> str:
    return f"""picked: f32 = capped(sum(where({_IS_TARGET}, raw, 0.0), dim=-1))
{"summed: f32 = sum(z, dim=-1)" if form.is_smoothed else ""}
return {further}peak, total, picked{", summed" if form.is_smoothed else ""}"""


def statistics(form: Form) -> str:
    """For each token: the largest logit, the sum of the exponentials below it, the target's logit, and their sum."""
    return f"""{_logits(form)}
largest = max(z, dim=-1)
peak: f32 = maximum(largest, {LOWEST})
total: f32 = where(largest == -inf, 0.0, sumexp(z, dim=-1))
{_sums(form)}"""


def statistics_and_exponentials(form: Form) -> str:
    """A row's largest logit is not known yet, so E is relative to each block's. Rounded logits would lose more."""
    return f"""{_logits(form)}
blocks = reshape(raw, (size(0), -1, {BLOCK}))
offsets: f32 = maximum(capped(max(blocks, dim=-1)), {LOWEST})
e = {_exp("capped(blocks) - offsets[..., None]")}
E: {form.dtype} = reshape({_times_slope(form, "e", "blocks")} * {UNITS[form.dtype]}, (size(0), size(1)))
peak: f32 = max(offsets, dim=-1)
total: f32 = sum(sum(e, dim=-1) * exp(offsets - peak[:, None]), dim=-1)
{_sums(form, "E, offsets, ")}"""


def gradient_from_exponentials(form: Form) -> str:
    """A pass with k = 0, whose `accum` is (tokens, blocks, BLOCK). The target's entry cancels, so it comes in f32."""
    factor = "exp(offsets - peak[:, None]) * share[:, None]"
    spread = f" - (spread * {UNITS[form.dtype]})[:, None, None]" if form.is_smoothed else ""
    return f"""A: {form.dtype}; B: {form.dtype}; first: i32
is_target = index(2) == ((target - first)[:, None] - {BLOCK} * index(1, offsets))[..., None]
others = (E - accum) * ({factor})[..., None]{spread}
G: {form.dtype} = where(is_target, (entry * {UNITS[form.dtype]})[:, None, None], others)"""


def gradient_from_product(form: Form) -> str:
    """This product may be summed in another order than the one that gave `peak`, and so pass it."""
    unit = UNITS[form.dtype]
    spread = f" - (spread * {unit})[:, None]" if form.is_smoothed else ""
    return f"""{_logits(form)}
others = {_exp("minimum(z - peak[:, None], 0.0)")} * (share * {unit})[:, None]{spread}
G: {form.dtype} = where({_IS_TARGET}, (entry * {unit})[:, None], {_times_slope(form, "others", "raw")})"""


def weighted_rows(dtype: str) -> str:
    """A pass with k = 0."""
    return f"A: {dtype}; B: {dtype}\nD: {dtype} = (X - accum) * factors[:, None]"


def parameter_gradient(dtype: str, result: str) -> str:
    return f"A: {dtype}; B: {dtype}\nD: {result} = accum * {1 / UNITS[dtype]} * scale"


def input_gradient(dtype: str, continues: bool, result: str | None) -> str:
    """Adds a piece's share to the f32 sum so far. The last piece has a `result` type, and applies the seed."""
    total = "accum + Sum" if continues else "accum"
    finished = f"D: {result} = ({total}) * {1 / UNITS[dtype]} * seed[:, None]"
    return f"A: {dtype}; B: {dtype}\n{finished if result else f'D: f32 = {total}'}"
