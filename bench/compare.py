"""Holds evtc's outputs against a reference, element by element.

An element may differ by the sum of three things: what the product's own rounding could move it by, found by nudging
the product both ways; a rounding to its type; and a small share of the output's typical size, for the functions.
This guards a timing against a broken kernel. `evtc check` is the rigorous judge.
"""

from dataclasses import dataclass
from types import SimpleNamespace

import torch
from products import exact_product
from references import IndexOfSmallest, Reference
from torch import Tensor
from workload import Workload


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
    is_argmin: bool

    def allowance(self, dtype: torch.dtype) -> Tensor:
        is_narrow = dtype.is_floating_point and dtype.itemsize < 4
        rounding, share = (torch.finfo(dtype).eps, 2.0**-7) if is_narrow else (2.0**-18, 2.0**-14)
        return self.drift + rounding * self.values.nan_to_num(0, 0, 0).abs() + share * typical_size(self.values)

    def wrong_elements(self, got: Tensor) -> Tensor:
        allowance = self.allowance(got.dtype)
        if self.is_argmin:
            index = got.long().clamp(0, self.values.shape[-1] - 1)
            chosen = (self.values - allowance).gather(-1, index.unsqueeze(-1)).squeeze(-1)
            return (index != got) | (chosen > (self.values + allowance).amin(dim=-1))
        widened = got.double()
        return ~((widened == self.values) | ((widened - self.values).abs() <= allowance))

    def complaint(self, got: Tensor) -> str | None:
        shape = self.values.shape[:-1] if self.is_argmin else self.values.shape
        if got.shape != shape:
            return f"has shape {tuple(got.shape)}, not {tuple(shape)}"
        wrong = self.wrong_elements(got)
        count = int(wrong.sum())
        if count == 0:
            return None
        first = tuple(int(i) for i in torch.unravel_index(wrong.flatten().byte().argmax().cpu(), shape))
        right = self.values[first].argmin() if self.is_argmin else self.values[first]
        return f"is wrong in {count} of {got.numel()}, first at {first}: {float(got[first]):g} for {float(right):g}"


def expected_outputs(reference: Reference, inputs: dict[str, Tensor], workload: Workload) -> dict[str, Expected]:
    widened = {name: tensor.double() if tensor.is_floating_point() else tensor for name, tensor in inputs.items()}
    accum = exact_product(workload.problem, inputs["A"], inputs["B"])
    nudge = product_error(workload.dtype, workload.problem.terms) * (accum.abs() + typical_size(accum))
    exact, above, below = (reference(accum + sign * nudge, SimpleNamespace(**widened)) for sign in (0, 1, -1))

    def expected(name: str) -> Expected:
        outputs = (exact[name], above[name], below[name])
        middle, high, low = (each.scores if isinstance(each, IndexOfSmallest) else each for each in outputs)
        drift = torch.maximum((high - middle).abs(), (low - middle).abs()).nan_to_num(0, 0, 0)
        return Expected(middle, drift, isinstance(exact[name], IndexOfSmallest))

    return {name: expected(name) for name in exact}


def complaints(expected: dict[str, Expected], outputs: dict[str, Tensor]) -> list[str]:
    if expected.keys() != outputs.keys():
        return [f"the outputs are {sorted(outputs)}, not {sorted(expected)}"]
    return [f"{name} {complaint}" for name in outputs if (complaint := expected[name].complaint(outputs[name]))]
