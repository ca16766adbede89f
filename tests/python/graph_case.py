"""A PyTorch function as lines of text, with its inputs and the way to compile it."""

import contextlib
import itertools
import re
from dataclasses import dataclass, field, replace

import torch
import torch.utils.checkpoint

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
BATCH, OTHER_BATCH = 11, 13  # no other extent is either, so that a case can run at both
_NAME = re.compile(r"\b[xwvpc]\d+\b")  # inputs, filters, values, inputs whose gradients show decisions, changed inputs
_HELD = re.compile(r"<(\S+) as (\w+)>")  # a number that PyTorch rounds to a tensor's type before it uses it


def names_in(text):
    return list(dict.fromkeys(_NAME.findall(text)))


def written(text, wide=None):
    def number(match):
        value = float(match[1]) if "." in match[1] or not match[1].lstrip("-").isdigit() else int(match[1])
        return f"({torch.tensor(float(value)).to(TYPES[match[2]]).item() if wide else value!r})"

    return _HELD.sub(number, text)


def grouped_mm(a, b, ends):
    """Unless it is being compiled, by a loop: PyTorch's own has no f64. The last group ends with the operands."""
    if torch.compiler.is_compiling():
        return torch._grouped_mm(a, b, offs=ends)
    parts = [slice(*bounds) for bounds in itertools.pairwise([0, *ends.tolist()])]
    if b.dim() == 2:
        return torch.stack([a[:, part] @ b[part] for part in parts])
    return torch.cat([a[part] @ each for part, each in zip(parts, b, strict=True)])


def scaled_mm(a, b, scale_a, scale_b, bias, dtype):
    """Of operands that fp8 holds. Unless it is being compiled, with each scale repeated over its block."""
    if torch.compiler.is_compiling():
        a, b = a.contiguous().to(torch.float8_e4m3fn), b.T.contiguous().T.to(torch.float8_e4m3fn)
        return torch._scaled_mm(a, b, scale_a.contiguous(), scale_b.contiguous(), bias, out_dtype=dtype)

    def scaled(x, scale):
        for axis in range(scale.dim()):
            if scale.shape[axis] not in (1, x.shape[axis]):
                scale = scale.repeat_interleave(128, axis).narrow(axis, 0, x.shape[axis])
        return x.to(scale.dtype) * scale

    return (scaled(a, scale_a) @ scaled(b, scale_b) + (0 if bias is None else bias)).to(dtype)


def scope(wide=None):
    types = dict.fromkeys(TYPES, wide) if wide else TYPES
    functions = {"F": torch.nn.functional, "checkpoint": torch.utils.checkpoint.checkpoint}
    return {"torch": torch, "inf": torch.inf, "grouped_mm": grouped_mm, "scaled_mm": scaled_mm, **functions, **types}


@dataclass(frozen=True)
class Case:
    device: str
    inputs: dict = field(default_factory=dict)
    lines: dict = field(default_factory=dict)  # each value's expression
    outputs: tuple = ()
    has_backward: bool = False
    checkpoint_from: int | None = None  # the values from this number on are computed again in the backward pass
    autocast: str | None = None
    caches_casts: bool = True
    is_dynamic: bool = False
    forbids_tf32_late: bool = False

    def pruned(self):
        needed = set(self.outputs)
        for name in reversed(self.lines):
            needed.update(names_in(self.lines[name]) if name in needed else ())
        inputs, lines = (
            {name: each for name, each in table.items() if name in needed} for table in (self.inputs, self.lines)
        )
        return replace(self, inputs=inputs, lines=lines)

    def at_other_batch(self):
        def resized(tensor):
            for axis in (axis for axis, extent in enumerate(tensor.shape) if extent == BATCH):
                tensor = tensor.index_select(axis, torch.arange(OTHER_BATCH, device=tensor.device) * 3 % BATCH)
            return tensor

        return replace(self, inputs={name: resized(tensor) for name, tensor in self.inputs.items()})

    def source(self, wide=None, checkpoints=True):
        first = self.checkpoint_from if checkpoints and self.has_backward else None
        lines = {name: f"{name} = {written(text, wide)}" for name, text in self.lines.items()}
        inner = [line for name, line in lines.items() if first is not None and int(name[1:]) >= first]
        body, ending = list(lines.values())[: len(lines) - len(inner)], f"return [{', '.join(self.outputs)}]"
        if inner:
            known = ", ".join([*self.inputs, *list(lines)[: len(body)]])
            body += [f"def again({known}):", *(f"    {line}" for line in (*inner, ending))]
            ending = f"return checkpoint(again, {known}, use_reentrant=False)"
        return "\n    ".join([f"def function({', '.join(self.inputs)}):", *body, ending])

    def function(self, wide=None, checkpoints=True):
        """`wide` is a type that stands for every float type."""
        names = scope(wide)
        exec(self.source(wide, checkpoints), names)
        return names["function"]

    def casting(self):
        if not self.autocast:
            return contextlib.nullcontext()
        return torch.autocast(self.device, TYPES[self.autocast], cache_enabled=self.caches_casts)

    def run(self, function, wide=None):
        inputs = {}
        for name, tensor in self.inputs.items():
            is_float = tensor.is_floating_point()
            tensor = tensor.to(wide) if is_float and wide else tensor
            is_changed = name.startswith("c")
            inputs[name] = (
                tensor.clone() if is_changed else tensor.detach().requires_grad_(is_float and self.has_backward)
            )
            if name.startswith("w"):  # as a parameter is
                torch._dynamo.mark_static(inputs[name])
        with contextlib.nullcontext() if wide else self.casting():
            results = dict(zip(self.outputs, function(*inputs.values()), strict=True))
        return weighted_gradients(results, inputs) | {
            name: each.detach() for name, each in inputs.items() if name[0] == "c"
        }

    def __str__(self):
        flags = ("has_backward", "autocast", "is_dynamic", "forbids_tf32_late")
        settings = ", ".join(f"{flag}={getattr(self, flag)}" for flag in flags if getattr(self, flag))
        inputs = [
            f"{name}: {each.dtype} {tuple(each.shape)} with strides {each.stride()}, from {each.flatten()[:4].tolist()}"
            for name, each in self.inputs.items()
        ]
        return "\n".join([self.source(), *inputs, f"on {self.device} {settings}"])


def weighted_gradients(outputs, inputs):
    """The outputs, and the gradients of a fixed random weighting of them, by name."""
    weighted = {name: output for name, output in outputs.items() if output.requires_grad}
    wanted = {f"{name}.grad": tensor for name, tensor in inputs.items() if tensor.requires_grad}
    if weighted:
        weights = [_weights(name, output.shape).to(output) for name, output in weighted.items()]
        found = torch.autograd.grad([*weighted.values()], [*wanted.values()], weights, materialize_grads=True)
        outputs = outputs | dict(zip(wanted, found, strict=True))
    return {name: output.detach() for name, output in outputs.items()}


def _weights(name, shape):
    """Never 0, and the same in every type."""
    generator = torch.Generator().manual_seed(int(name[1:]))
    return (torch.randint(-16, 16, shape, generator=generator) + 0.5) / 8
