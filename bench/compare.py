"""Holds outputs against a reference, element by element.

An element may differ by the sum of three things: what the product's own rounding could move it by, found by nudging
the product both ways; a rounding to its type; and a small share of the output's typical size, for the functions.
This guards a timing against a broken kernel. `evtc check` is the rigorous judge.
A peer is allowed more, since PyTorch rounds the product and every step after it to 16 bits.
"""

import math
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import torch
from references import DROPOUT_RATE, REFERENCES, IndexOfSmallest, Reference, dropout_residual, plain
from torch import Tensor
from workload import Workload

STEP_ROUNDING = 2.0**-7  # bf16's


def typical_size(values: Tensor) -> float:
    return float(values.nan_to_num(0, 0, 0).square().mean().sqrt())


def product_error(dtype: str, k: int) -> float:
    """Relative to an element's size plus the typical size."""
    if dtype in ("e4m3", "e5m2"):
        return 2.0**-6  # tensor cores keep about 14 bits of an fp8 sum
    if dtype == "tf32":
        return 2.0**-8
    if dtype in ("i8", "u8"):
        return 2.0**-22  # exact until it becomes f32
    return 2.0**-18 + k * 2.0**-25  # each tensor-core addition truncates


@dataclass(frozen=True)
class Expected:
    values: Tensor
    drift: Tensor  # what the product's error can do to each
    ranks: tuple[int, ...] | None  # if the output is places of the smallest values: its shape after a row's
    rounds_each_step: bool

    def allowance(self, dtype: torch.dtype) -> Tensor:
        is_narrow = dtype.is_floating_point and dtype.itemsize < 4
        rounding, share = (torch.finfo(dtype).eps, 2.0**-7) if is_narrow else (2.0**-18, 2.0**-14)
        if self.rounds_each_step:
            rounding, share = 4 * STEP_ROUNDING, 8 * STEP_ROUNDING
        return self.drift + rounding * self.values.nan_to_num(0, 0, 0).abs() + share * typical_size(self.values)

    def wrong_places(self, got: Tensor, allowance: Tensor) -> Tensor:
        """A place is right if its value could have that rank, and no earlier rank has named it."""
        index = got.long().clamp(0, self.values.shape[-1] - 1)
        lows, highs = self.values - allowance, self.values + allowance
        least, most = (each.topk(got.shape[-1], largest=False).values for each in (lows, highs))
        repeats = (got.unsqueeze(-1) == got.unsqueeze(-2)).tril(-1).any(dim=-1)
        return (index != got) | (lows.gather(-1, index) > most) | (highs.gather(-1, index) < least) | repeats

    def wrong_elements(self, got: Tensor) -> Tensor:
        allowance = self.allowance(got.dtype)
        if self.ranks is not None:
            return self.wrong_places(got.reshape(*self.values.shape[:-1], -1), allowance).reshape(got.shape)
        widened = got.double()
        return ~((widened == self.values) | ((widened - self.values).abs() <= allowance))

    def complaint(self, got: Tensor) -> str | None:
        shape = self.values.shape if self.ranks is None else (*self.values.shape[:-1], *self.ranks)
        if got.shape != shape:
            return f"has shape {tuple(got.shape)}, not {tuple(shape)}"
        wrong = self.wrong_elements(got)
        count = int(wrong.sum())
        if count == 0:
            return None
        first = tuple(int(i) for i in torch.unravel_index(wrong.flatten().byte().argmax().cpu(), shape))
        if self.ranks is None:
            right = self.values[first]
        else:
            right = self.values[first[: self.values.dim() - 1]].argsort()[first[-1] if self.ranks else 0]
        return f"is wrong in {count} of {got.numel()}, first at {first}: {float(got[first]):g} for {float(right):g}"


def ranks_of(output: Tensor | IndexOfSmallest) -> tuple[int, ...] | None:
    if not isinstance(output, IndexOfSmallest):
        return None
    return (output.count,) if output.count else ()


def expected_outputs(
    reference: Reference,
    accum: Tensor,
    inputs: dict[str, Tensor],
    workload: Workload,
    rounds_each_step: bool = False,
    start: int = 0,
) -> dict[str, Expected]:
    widened = {name: tensor.double() if tensor.is_floating_point() else tensor for name, tensor in inputs.items()}
    error = product_error(workload.dtype, workload.problem.terms) + STEP_ROUNDING * rounds_each_step
    nudge = error * (accum.abs() + typical_size(accum))
    arguments = SimpleNamespace(start=start, **widened)
    exact, above, below = (reference(accum + sign * nudge, arguments) for sign in (0, 1, -1))

    def expected(name: str) -> Expected:
        outputs = (exact[name], above[name], below[name])
        middle, high, low = (each.scores if isinstance(each, IndexOfSmallest) else each for each in outputs)
        drift = torch.maximum((high - middle).abs(), (low - middle).abs()).nan_to_num(0, 0, 0)
        return Expected(middle, drift, ranks_of(exact[name]), rounds_each_step)

    return {name: expected(name) for name in exact}


def complaints(expected: dict[str, Expected], outputs: dict[str, Tensor]) -> list[str]:
    if expected.keys() != outputs.keys():
        return [f"the outputs are {sorted(outputs)}, not {sorted(expected)}"]
    return [f"{name} {complaint}" for name in outputs if (complaint := expected[name].complaint(outputs[name]))]


def dropout_complaints(kept: Tensor) -> list[str]:
    dropped = 1 - float(kept.double().mean())
    spread = math.sqrt(DROPOUT_RATE * (1 - DROPOUT_RATE) / kept.numel())
    rounded_away = STEP_ROUNDING  # a kept value that is too small to change C looks dropped
    return [f"D drops {dropped:.1%}"] if abs(dropped - DROPOUT_RATE) > 5 * spread + rounded_away else []


def peer_complaints(
    peer: str, workload: Workload, accum: Tensor, inputs: dict[str, Tensor], outputs: dict[str, Tensor]
) -> list[str]:
    if peer == "copy":
        return [] if torch.equal(outputs["D"], inputs["C"]) else ["D is not C"]
    reference = plain if peer == "bare" else REFERENCES[workload.name]
    found = []
    if reference is dropout_residual:  # PyTorch draws other random numbers, so its mask is read from its result
        kept = outputs["D"] != inputs["C"]
        reference, found = partial(dropout_residual, kept=kept), dropout_complaints(kept)
    return found + complaints(expected_outputs(reference, accum, inputs, workload, workload.dtype != "f32"), outputs)
