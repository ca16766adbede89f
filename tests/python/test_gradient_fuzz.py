"""Random programs, whose gradients must agree with PyTorch's autograd and with finite differences in the interpreter.

Set EVTC_GRADIENT_CASES for a longer run.
"""

import functools
import os
import random
import re
from pathlib import Path

import pytest

import evtc

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
import torch_language as language  # noqa: E402

CASES = int(os.environ.get("EVTC_GRADIENT_CASES", "300"))
STEP = 2.0**-8

# X is a recent value, Y one that broadcasts to it, and DIM one of its dimensions. All stay in their functions' domains.
MAPS = """
    X + Y; Y - X; X * Y; X / (1.5 + Y * Y); Y / (1 + X * X); -X; X ** 2; X ** 3; (1 + X * X) ** sin(Y); 2 ** sin(X)
    X % 0.7; Y % (1.5 + sin(X)); X + floor_divide(X, 0.7); X * sign(X); X + floor(X); X * ceil(Y); X - round(X); abs(X)
    exp(sin(X)); exp2(cos(X)); expm1(tanh(X)); log(1 + X * X); log2(2 + sin(X)); log1p(X * X); sqrt(1 + X * X)
    rsqrt(0.5 + X * X); erf(X); erfc(X); sigmoid(X); maximum(X, Y); minimum(Y, X); multiply_add(X, Y, Y)
    where(X > 0, Y, X); where(isnan(X) | (Y < 0.5), X, 0.25); X * (X > Y); clamp(X, -0.5, 1); clamp(X, Y - 1, Y * Y)
    identity(X); relu(X); leaky_relu(X); leaky_relu(X, Y); elu(X); elu(X, Y); gelu(X); gelu_tanh(X); silu(X); mish(X)
    hardswish(3 * X); hardsigmoid(3 * X); softplus(X); softplus(X, 1 + Y * Y)
    drelu(Y, X); dgelu(Y, X); dgelu_tanh(Y, X); dsilu(Y, X); X * cast(Y, i32); X * index(DIM, X) / size(DIM, X)
    accum * where(random(seed) < 0.7, 1.4, 0.0)
"""
SHAPES = """
    sum(X, dim=DIM); mean(X, dim=DIM, keepdim=True); max(X, dim=DIM); min(X, dim=(0, -1)); logsumexp(X, dim=DIM)
    sumexp(X, dim=DIM)
    X - max(X, dim=DIM, keepdim=True); X * rsqrt(mean(X * X, dim=DIM, keepdim=True) + 0.1); softmax(X, dim=DIM)
    log_softmax(X, dim=DIM); where(index(DIM, X) == argmax(X, dim=DIM, keepdim=True), X, 0.5 * X); mean(X)
    transpose(X); permute(X, (1, 2, 0)); reshape(X, (2, -1)); reshape(X, (-1, 2, 3)); reshape(X, (-1,)); X[None]
    broadcast_to(X[..., :1], (2, size(-2, X), 3)); X[..., 1:]; X[-1]; X[..., 1::3]; X[::2]; X[1:] * X[:-1]; X[:0]
    every(X, -1, None, None, -1); every(X, 0, -2, None, -2); X[..., :2] + X[..., -2:] * X[..., :3:2]
    concat((X, Y * X), dim=DIM); concat((X[:1], X), dim=0); stack((X, sin(X)), dim=DIM); interleave(X, X * Y)
    silu(chunk(X, 2)[0]) * chunk(X, 2)[1]; chunk(X, 3, DIM)[1]; deinterleave(X)[0] * deinterleave(X)[1]
"""
TRANSFORMS = ["relu(X)", "X * Y", "gelu(X + Y)", "X * alpha", "X * index(-1, X) / 4"]
MAPS, SHAPES = ([item.strip() for item in re.split("[;\n]", text.strip())] for text in (MAPS, SHAPES))


class Case:
    def __init__(self, number):
        self.dice, self.generator = random.Random(number), torch.Generator().manual_seed(number)
        self.inputs, self.lines, self.options = {"alpha": self.draw(()), "seed": number}, [], {}
        self.choose_convolution() if self.dice.random() < 0.3 else self.choose_gemm()
        for operand in "AB":
            if self.dice.random() < 0.15:
                self.add(operand, self.dice.choice(TRANSFORMS), operand, self.inputs[operand].shape)
        self.values = ["accum"]
        self.lines.append("_ = accum")
        for _ in range(self.dice.randint(1, 7)):
            self.grow()
        self.outputs = sorted({self.values[-1], self.dice.choice(self.values)} - {"accum"})
        used = set(re.findall(r"\w+", "\n".join(self.lines))) | {"A", "B"}
        self.inputs = {name: value for name, value in self.inputs.items() if name in used}
        floats = [name for name in self.inputs if name != "seed"]
        self.wanted = [name for name in floats if self.dice.random() < 0.75] or ["B"]

    def draw(self, shape):
        """With any order of axes in memory."""
        order = self.dice.sample(range(len(shape)), len(shape))
        values = torch.randn(shape, generator=self.generator)
        return torch.empty_permuted(shape, order).copy_(values)

    def choose_gemm(self):
        m, n, k = self.dice.choice([1, 2, 4, 5, 6]), self.dice.choice([1, 6, 8, 12]), self.dice.choice([1, 3, 4])
        batch_a, batch_b = (self.dice.choice([(), (), (3,)]) for _ in range(2))
        self.inputs |= {"A": self.draw((*batch_a, m, k)) / k**0.5, "B": self.draw((*batch_b, k, n))}
        self.product, self.create = torch.matmul, evtc.gemm

    def choose_convolution(self):
        choice, rank = self.dice.choice, self.dice.choice([1, 2, 2, 3])
        groups, channels, taps = choice([1, 1, 2]), choice([1, 3]), [choice([1, 2, 3]) for _ in range(rank)]
        self.options = {
            "stride": tuple(choice([1, 1, 2, 3]) for _ in range(rank)),
            "dilation": tuple(choice([1, 1, 2]) for _ in range(rank)),
            "padding": tuple((choice([0, 1, 3]), choice([0, 1])) for _ in range(rank)),
            "groups": groups,
            "mode": choice(["correlation", "convolution"]),
        }
        activation = self.draw((choice([1, 2]), *(choice([5, 6]) for _ in range(rank)), groups * channels))
        filters = self.draw((groups * choice([2, 3]), *taps, channels))
        self.inputs |= {"A": activation, "B": filters / filters[0].numel() ** 0.5}
        self.product, self.create = functools.partial(language.convolve, **self.options), evtc.conv

    def partner(self, shape):
        known = [name for name, value in self.inputs.items() if name[0] == "y" and value.shape == shape[-1:]]
        if known and self.dice.random() < 0.3:
            return self.dice.choice(known)
        name = f"y{len(self.inputs)}"
        tail = shape[self.dice.randint(0, len(shape)) :]
        self.inputs[name] = self.draw([1 if self.dice.random() < 0.2 else extent for extent in tail])
        return name

    def add(self, name, template, x, shape, y=None):
        line = template.replace("X", x).replace("DIM", str(self.dice.randrange(max(len(shape), 1)) - len(shape)))
        self.lines.append(f"{name} = {line.replace('Y', y or self.partner(shape)) if 'Y' in line else line}")

    def grow(self):
        names = self.reference(self.inputs)
        while True:
            x = self.dice.choice(self.values[-2:])
            equals = [name for name in self.values if name != x and names[name].shape == names[x].shape]
            y = self.dice.choice(equals) if equals and self.dice.random() < 0.4 else None
            name, template = f"v{len(self.values)}", self.dice.choice(self.dice.choice([MAPS, SHAPES]))
            self.add(name, template, x, names[x].shape, y)
            if self.is_well_typed(name):
                return self.values.append(name)
            self.lines.pop()

    def is_well_typed(self, name):
        try:
            expected = self.reference(self.inputs)[name]
            operation = self.operation([name])
            result = operation(**{key: self.inputs[key] for key in operation._program.inputs})
        except (evtc.Error, RuntimeError, IndexError, TypeError):
            return False
        return result.shape == expected.shape and bool((expected.abs() < 100).all())

    def text(self, outputs):
        def sliced(match):
            x, dim, *bounds = match.groups()
            return f"{x}[{'..., ' if dim == '-1' else ''}{':'.join(bounds)}]"

        body = re.sub(r"every\((\w+), (\S+), (\S+), (\S+), (-\d)\)", sliced, "\n".join(self.lines))
        return f"{body}\nreturn {', '.join(outputs)}"

    def operation(self, outputs):
        return self.create(self.text(outputs), **self.options)

    def reference(self, inputs):
        wide = {name: value.double() if torch.is_tensor(value) else value for name, value in inputs.items()}
        return language.run(self.lines, wide, self.product)

    def by_pytorch(self, inputs):
        names = self.reference(inputs)
        return [names[name] for name in self.outputs]

    def by_evtc(self, inputs, device="cpu", **options):
        moved = {name: value.to(device) if torch.is_tensor(value) else value for name, value in inputs.items()}
        results = self.operation(self.outputs)(**moved, options=options)
        return [result.cpu() for result in (results if isinstance(results, tuple) else [results])]

    def loss(self, outputs):
        """Sometimes leaves the first of two outputs without a gradient."""
        generator = torch.Generator().manual_seed(1)
        used = outputs[len(self.lines) % 3 == 0 and len(outputs) > 1 :]
        return sum((torch.randn(out.shape, generator=generator).double() * out).sum() for out in used)

    def gradients(self, compute):
        leaves = {name: self.inputs[name].detach().requires_grad_() for name in self.wanted}
        loss = self.loss(compute(self.inputs | leaves))
        if loss.requires_grad:
            loss.backward()
        return {name: torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for name, leaf in leaves.items()}

    def difference(self, compute, name, direction):
        with torch.no_grad():
            ends = [compute(self.inputs | {name: self.inputs[name] + side * direction}) for side in (STEP, -STEP)]
            return float(self.loss(ends[0]) - self.loss(ends[1])) / (2 * STEP)

    def __str__(self):
        shapes = {name: tuple(value.shape) for name, value in self.inputs.items() if name != "seed"}
        return f"{self.text(self.outputs)}\nfor {self.wanted} of {shapes} {self.options}"


def require_agreement(number, case, found, expected):
    for name in case.wanted:
        scale = max([1.0, *expected[name].abs().flatten().tolist()])
        label = f"case {number}, gradient of {name}:\n{case}\n"
        torch.testing.assert_close(found[name], expected[name], rtol=0, atol=1e-4 * scale, msg=label.__add__)


def test_random_programs_agree_with_autograd_and_finite_differences():
    directions = smooth = steep = 0
    for number in range(CASES):
        case = Case(number)
        found, expected = case.gradients(case.by_evtc), case.gradients(case.by_pytorch)
        require_agreement(number, case, found, expected)
        for name in case.wanted:
            direction = case.draw(found[name].shape)
            terms = expected[name].double() * direction
            tolerance = 2e-3 * max(1.0, float(terms.norm()))
            directions += 1
            if abs(case.difference(case.by_pytorch, name, direction) - float(terms.sum())) > tolerance / 2:
                continue  # the step crosses a kink, so even in f64 the difference is not the slope
            slope = float((found[name].double() * direction).sum())
            assert case.difference(case.by_evtc, name, direction) == pytest.approx(slope, abs=2 * tolerance), (
                f"case {number}, along {name}:\n{case}"
            )
            smooth += 1
            steep += abs(slope) > 20 * tolerance
    print(f"{CASES} programs; {smooth} of {directions} differences compared, {steep} far from zero")
    assert smooth > 0.75 * directions and steep > 0.5 * directions


@pytest.mark.parametrize("number", range(int(os.environ.get("EVTC_GRADIENT_KERNEL_CASES", "12"))))
def test_random_programs_on_cuda(cuda, number):
    case = Case(number)
    found = case.gradients(functools.partial(case.by_evtc, device=cuda))
    require_agreement(number, case, found, case.gradients(case.by_pytorch))


def test_every_operation_has_a_pattern():
    sources = Path(__file__).parents[2] / "src"
    prelude = re.findall(r"^def ([a-z]\w*)", (sources / "frontend/prelude.evt").read_text(), re.MULTILINE)
    floats = re.findall(r"^OP\(\w+, (\w+), \d, RULE_FLOAT", (sources / "ir/ops.def").read_text(), re.MULTILINE)
    called = set(re.findall(r"(\w+)\(", " ".join(MAPS + SHAPES)))
    assert {*prelude, *floats} - called == {"divide", "power"}  # which are written as operators
