"""Random programs, whose gradients must agree with PyTorch's autograd and with finite differences in the interpreter.

Set EVTC_GRADIENT_CASES for a longer run.
"""

import functools
import math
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
pytestmark = pytest.mark.filterwarnings("ignore:var.*degrees of freedom")  # such programs are dropped

# X is a recent value, Y one that broadcasts to it, and DIM one of its dimensions. All stay in their functions' domains.
# FIRST and LAST index its first and last dimensions, and ALONG indexes DIM and has its rank. Indices may lie outside.
MAPS = """
    X + Y; Y - X; X * Y; X / (1.5 + Y * Y); Y / (1 + X * X); -X; X ** 2; X ** 3; (1 + X * X) ** sin(Y); 2 ** sin(X)
    X % 0.7; Y % (1.5 + sin(X)); X + floor_divide(X, 0.7); X * sign(X); X + floor(X); X * ceil(Y); X - round(X); abs(X)
    exp(sin(X)); exp2(cos(X)); expm1(tanh(X)); log(1 + X * X); log2(2 + sin(X)); log1p(X * X); sqrt(1 + X * X)
    rsqrt(0.5 + X * X); erf(X); erfc(X); sigmoid(X); maximum(X, Y); minimum(Y, X); multiply_add(X, Y, Y)
    where(X > 0, Y, X); where(isnan(X) | (Y < 0.5), X, 0.25); X * (X > Y); clamp(X, -0.5, 1); clamp(X, Y - 1, Y * Y)
    identity(X); relu(X); leaky_relu(X); leaky_relu(X, Y); elu(X); elu(X, Y); gelu(X); gelu_tanh(X); silu(X); mish(X)
    hardswish(3 * X); hardsigmoid(3 * X); softplus(X); softplus(X, 1 + Y * Y)
    drelu(Y, X); dgelu(Y, X); dgelu_tanh(Y, X); dsilu(Y, X); X * cast(Y, i32); X * index(DIM, X) / size(DIM, X)
    accum * where(random(seed) < 0.7, 1.4, 0.0); square(X); logsigmoid(3 * X); X * detach(Y * X); detach(X) + Y
    where(isinf(X), 1, X) * isfinite(Y); clamp(X, min=Y); clamp(X, max=0.25); clamp(X, min=-0.5, max=Y * Y)
"""
SHAPES = """
    sum(X, dim=DIM); mean(X, dim=DIM, keepdim=True); max(X, dim=DIM); min(X, dim=(0, -1)); logsumexp(X, dim=DIM)
    sumexp(X, dim=DIM)
    X - max(X, dim=DIM, keepdim=True); X * rsqrt(mean(X * X, dim=DIM, keepdim=True) + 0.1); softmax(X, dim=DIM)
    log_softmax(X, dim=DIM); where(index(DIM, X) == argmax(X, dim=DIM, keepdim=True), X, 0.5 * X); mean(X)
    transpose(X); permute(X, (1, 2, 0)); reshape(X, (2, -1)); reshape(X, (-1, 2, 3)); reshape(X, (-1,)); X[None]
    broadcast_to(X[..., :1], (2, size(-2, X), 3)); X[..., 1:]; X[-1]; X[..., 1::3]; X[::2]; X[1:] * X[:-1]; X[:0]
    X[..., ::-1]; X[-2::-2]; X[..., :2] + X[..., -2:] * X[..., :3:2]
    concat((X, Y * X), dim=DIM); concat((X[:1], X), dim=0); stack((X, sin(X)), dim=DIM); interleave(X, X * Y)
    silu(chunk(X, 2)[0]) * chunk(X, 2)[1]; chunk(X, 3, DIM)[1]; deinterleave(X)[0] * deinterleave(X)[1]
    var(X, dim=DIM); var(X, dim=DIM, correction=0, keepdim=True); rms_norm(X, eps=0.1); rms_norm(X, Y, 0.1)
    layer_norm(X, eps=0.1); layer_norm(X, Y, sin(Y), eps=0.1); repeat(X, 3, DIM); repeat(X, 2, dim=DIM)[1:]
"""
INDEXING = """
    X[FIRST]; X[..., LAST]; X[FIRST, ..., 1:]; X[0, ..., LAST]; X[None, FIRST, ::-1]; X[FIRST][..., LAST]
    where(isnan(X[FIRST]), 0.5, X[FIRST]); where(isfinite(X[..., LAST]), X[..., LAST], alpha)
    take_along_axis(X, ALONG, DIM); where(isnan(take_along_axis(X, ALONG, DIM)), 0.5, take_along_axis(X, ALONG, DIM))
    X * Y[index(-1, X) % size(0, Y)]; X - take_along_axis(X, argmax(X, dim=DIM, keepdim=True), DIM)
    add_along_axis(X, SPREAD, 4, DIM); add_along_axis(X, index(DIM, X) // 2, size(DIM, X), dim=DIM)
    topk(X, 1, DIM)[0]; topk(X, 3)[0]; softmax(topk(X, 2, dim=DIM)[0]); take_along_axis(X * Y, topk(X, 2)[1], -1)
"""
# The shapes of the inputs, where `l` may be a batch, and the product. `rows` indexes m, and `columns` n.
PRODUCTS = [
    ("A=lmk B=lkn", "A @ B"),
    ("A=lmk B=lnk", "matmul(A, transpose(B))"),
    ("A=mk B=lkn", "A[rows] @ B"),
    ("A=lmk B=kn", "A[..., rows, :] @ B[:, columns]"),
    ("A=mk B=kn", "where(isnan(A[strays]), 0.0, A[strays]) @ B"),
    ("A=lmk B=kn Up=kn", "A @ concat((B, Up), dim=-1)"),
    ("A=mk B=nk Up=mk", "A @ transpose(concat((B, Up), dim=0))"),
    ("A=mk B=kn U=mn V=nn", "concat((A, U), dim=-1) @ concat((B, V), dim=0)"),
    ("A=mk B=kn Up=kn", "A @ stack((B, Up), dim=0)"),
    ("A=mk B=kn Up=kn", "A @ interleave(B, Up)"),
    ("A=mk B=kn", "A[0] @ B"),
    ("A=lmk B=kn", "A @ B[:, -1]"),
    ("A=k B=k", "stack((A, 2 * A)) @ B[:, None]"),
    ("A=k B=n", "A[:, None] @ B[None]"),
    ("A=mk B=m", "A @ transpose(A * B[:, None])"),
    ("A=mk B=n", "transpose(A) @ A"),
    ("A=lmk B=kn gain=k", "rms_norm(A, gain, 0.1) @ B"),
    ("A=mk B=kn scale=n", "repeat(A, 2, -1) @ (repeat(B, 2, 0) * scale)"),
    ("A=mk B=kn", "detach(A) @ softmax(B, dim=0)"),
    ("A=mk B=n W=kn", "reshape(A, (1, -1, size(-1, A))) @ (W + B)"),
]
# Likewise, with g groups, and then the first value that is made of accum. `ends` may fall, or lie outside.
RAGGED = [
    ("A=mk B=gkn", "matmul(A, B, offsets=ends)", "accum + 1"),
    ("A=mk B=gnk bias=gn", "matmul(A[rows], transpose(B), offsets=ends)", "accum + bias[group_index()]"),
    ("A=km B=gkn scale=g", "matmul(transpose(A), B, offsets=ends - 1)", "accum * scale[group_index()][:, None]"),
    ("A=mk B=gkn Up=gkn", "matmul(A, concat((B, Up), dim=-1), offsets=ends)", "silu(chunk(accum, 2)[0])"),
    ("A=mk B=kn scale=g", "matmul(A, B * scale[:, None, None], offsets=ends)", "accum * group_index()[:, None]"),
    (
        "A=mk B=gkn",
        "matmul(rms_norm(A, eps=0.1), B, offsets=ends)",
        "add_along_axis(accum, group_index()[:, None], 3, 0)",
    ),
    ("A=mk B=gkn", "matmul(where(index(0, A) > 0, A, 1.0), B, offsets=ends)", "sin(accum)"),
    ("A=mk B=kn", "matmul(A, B, offsets=ends[:])", "accum + 1"),
    ("A=mk B=mn bias=gn", "matmul(transpose(A[rows]), B[rows], offsets=ends)", "accum + bias[:, None]"),
    ("A=mk B=n", "matmul(transpose(A), A, offsets=ends // 2 + 1)", "accum * index(0)"),
    ("A=mk B=kn scale=k", "matmul(A * scale, 2 * tanh(B), offsets=ends)", "sin(accum)"),
]
# Into a cache of the shape (7, 4, *X.shape[1:]). SLOTS has an index for each of X's rows.
STORES = [
    ["Cache[SLOTS, 1] = X"],
    ["Cache[SLOTS] = X[:, None]"],
    ["Cache[SLOTS, ::-2] = stack((X, X * X), dim=1)"],
    ["Cache[2, SLOTS] = X"],
    ["Cache[1:3, SLOTS] = X"],
    ["Cache[SLOTS[None], 0] = X"],
    ["Cache[SLOTS, 0] = X", "Cache[SLOTS, 1] = sin(X)"],
    ["Cache[SLOTS, :2] = X[:, None]", "Cache[SLOTS + 1, 1:] = cos(X)[:, None]"],
    ["Cache[SLOTS, 3] = X", "Cache[1::3] = alpha"],
    ["Cache[:4] = sum(X, dim=0)", "Cache[3, SLOTS] = X"],
]
TRANSFORMS = ["relu(X)", "X * Y", "gelu(X + Y)", "X * alpha", "X * index(-1, X) / 4"]
MAPS, SHAPES, INDEXING = (
    [item.strip() for item in re.split("[;\n]", text.strip())] for text in (MAPS, SHAPES, INDEXING)
)


def is_float(value):
    return torch.is_tensor(value) and value.is_floating_point()


class Case:
    def __init__(self, number):
        self.dice, self.generator = random.Random(number), torch.Generator().manual_seed(number)
        self.inputs, self.lines, self.options = {"alpha": self.draw(()), "seed": number}, [], {}
        self.patterns = set()
        self.values = ["accum"]
        kinds = [self.choose_gemm, self.choose_convolution, self.choose_product, self.choose_ragged]
        self.dice.choices(kinds, [4, 2, 4, 3])[0]()
        product, self.lines = self.lines, []
        for operand in "AB":
            if self.dice.random() < 0.15:
                self.add(operand, self.dice.choice(TRANSFORMS), operand, self.inputs[operand].shape)
        self.lines += [*product, "_ = accum"]
        if product and self.dice.random() < 0.3:  # an operand that the epilogue reads too
            self.lines.append(f"v{len(self.values)} = {self.values[-1]} * mean({self.dice.choice('AB')})")
            self.values.append(f"v{len(self.values)}")
        for _ in range(self.dice.randint(1, 7)):
            self.grow()
        self.outputs = sorted({self.values[-1], self.dice.choice(self.values)} - {"accum"})
        if self.dice.random() < 0.25:
            self.add_stores()
        used = set(re.findall(r"\w+", "\n".join(self.lines))) | {"A", "B"}
        self.inputs = {name: value for name, value in self.inputs.items() if name in used}
        floats = [name for name, value in self.inputs.items() if is_float(value)]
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

    def draw_indices(self, shape, extent, strays=True):
        choices = [*range(extent)] * 2 or [0]
        dtype = self.dice.choice([torch.int32, torch.int64])
        if strays:
            choices += [-1, extent, -extent - 3, 2**32 if dtype == torch.int64 else 2**31 - 2]
        return torch.tensor(self.dice.choices(choices, k=math.prod(shape)), dtype=dtype).view(shape)

    def choose_product(self):
        self.add_product(*self.dice.choice(PRODUCTS))

    def choose_ragged(self):
        shapes, product, value = self.dice.choice(RAGGED)
        extents = self.add_product(shapes, product)
        ends = self.draw_indices((extents["g"],), max(extents["m"], extents["k"]) + 1, self.dice.random() < 0.3)
        self.inputs["ends"] = ends.sort()[0] if self.dice.random() < 0.7 else ends
        self.lines.append(f"v1 = {value}")
        self.values.append("v1")

    def add_product(self, shapes, product):
        extents = {letter: self.dice.choice([1, 2, 3, 4, 6]) for letter in "mnkg"}
        for name, letters in (item.split("=") for item in shapes.split()):
            batch = self.dice.choice([(), (), (1,), (3,), (2, 1)]) if "l" in letters else ()
            self.inputs[name] = self.draw((*batch, *(extents[letter] for letter in letters.strip("l")))).mul_(0.7)
        for name, letter in [("rows", "m"), ("strays", "m"), ("columns", "n")]:
            self.inputs[name] = self.draw_indices((self.dice.choice([1, 5]),), extents[letter], name == "strays")
        self.lines.append(f"accum = {product}")
        self.patterns.add(product)
        self.product, self.create = None, evtc.gemm
        return extents

    def add_stores(self):
        names = self.reference(self.inputs)
        x = self.dice.choice(self.values)
        if not 1 <= names[x].dim() <= 5:
            return
        lines = self.dice.choice(STORES)
        self.inputs |= {
            "Cache": self.draw((7, 4, *names[x].shape[1:])),
            "slots": self.draw_indices(names[x].shape[:1], 7),
        }
        self.lines += [line.replace("X", x).replace("SLOTS", "slots") for line in lines]
        self.patterns.add(lines[0])
        self.outputs.insert(self.dice.randint(0, len(self.outputs)), "Cache")

    def with_indices(self, line, shape, dim):
        some = self.dice.choice([(), (1,), (5,), (2, 3)])
        along = [1 if self.dice.random() < 0.2 else extent for extent in shape]
        for word, axis in [("FIRST", 0), ("LAST", -1), ("ALONG", dim), ("SPREAD", dim)]:
            if word in line and shape:
                along[dim] = self.dice.choice([1, 4]) if word == "ALONG" else along[dim]
                name, strays = f"ids{len(self.inputs)}", "where" in line or word == "SPREAD"
                self.inputs[name] = self.draw_indices(some if word in ("FIRST", "LAST") else along, shape[axis], strays)
                line = line.replace(word, name)
        return line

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
        dim = self.dice.randrange(max(len(shape), 1)) - len(shape)
        line = self.with_indices(template.replace("X", x).replace("DIM", str(dim)), shape, dim)
        self.lines.append(f"{name} = {line.replace('Y', y or self.partner(shape)) if 'Y' in line else line}")

    def grow(self):
        names = self.reference(self.inputs)
        while True:
            x = self.dice.choice(self.values[-2:])
            equals = [name for name in self.values if name != x and names[name].shape == names[x].shape]
            y = self.dice.choice(equals) if equals and self.dice.random() < 0.4 else None
            name, template = (
                f"v{len(self.values)}",
                self.dice.choice(self.dice.choice([MAPS, MAPS, SHAPES, SHAPES, INDEXING])),
            )
            self.add(name, template, x, names[x].shape, y)
            if self.is_well_typed(name):
                self.patterns.add(template)
                return self.values.append(name)
            self.lines.pop()

    def is_well_typed(self, name):
        try:
            expected = self.reference(self.inputs)[name]
            operation = self.operation([name])
            result = operation(**{key: self.inputs[key] for key in operation._program.inputs})
        except (evtc.Error, RuntimeError, IndexError, TypeError, NameError, ValueError):
            return False
        return result.shape == expected.shape and bool((expected.abs() < 100).all())

    def text(self, outputs):
        return "\n".join([*self.lines, f"return {', '.join(outputs)}"])

    def operation(self, outputs):
        return self.create(self.text(outputs), **self.options)

    def reference(self, inputs):
        wide = {name: value.double() if is_float(value) else value for name, value in inputs.items()}
        return language.run(self.lines, wide, self.product)

    def by_pytorch(self, inputs):
        names = self.reference(inputs)
        return [names[name] for name in self.outputs]

    def by_evtc(self, inputs, place="cpu", **options):
        moved = {name: value.to(place) if torch.is_tensor(value) else value for name, value in inputs.items()}
        moved |= {"Cache": moved["Cache"].clone()} if "Cache" in moved else {}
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
    patterns = set()
    for number in range(CASES):
        case = Case(number)
        patterns |= case.patterns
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
    unused = {*INDEXING, *(each[1] for each in PRODUCTS + RAGGED), *(lines[0] for lines in STORES)} - patterns
    assert not unused or CASES < 300  # one that evtc always refused would go untested


@pytest.mark.parametrize("number", range(int(os.environ.get("EVTC_GRADIENT_KERNEL_CASES", "12"))))
def test_random_programs_on_cuda(cuda, number):
    case = Case(number)
    found = case.gradients(functools.partial(case.by_evtc, place=cuda))
    require_agreement(number, case, found, case.gradients(case.by_pytorch))


@pytest.mark.parametrize("number", range(int(os.environ.get("EVTC_GRADIENT_SIMULATED_CASES", "4"))))
def test_random_programs_on_the_simulator(number):
    case = Case(number)
    found = case.gradients(functools.partial(case.by_evtc, device="sim"))
    require_agreement(number, case, found, case.gradients(case.by_pytorch))


def test_every_operation_has_a_pattern():
    sources = Path(__file__).parents[2] / "src"
    prelude = re.findall(r"^def ([a-z]\w*)", (sources / "frontend/prelude.evt").read_text(), re.MULTILINE)
    floats = re.findall(r"^OP\(\w+, (\w+), \d, RULE_FLOAT", (sources / "ir/ops.def").read_text(), re.MULTILINE)
    called = set(re.findall(r"(\w+)\(", " ".join(MAPS + SHAPES + INDEXING)))
    assert {*prelude, *floats} - called == {"divide", "power"}  # which are written as operators


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax", reason="JAX is not installed")
    with jax.enable_x64():  # some indices need it
        yield jax


@pytest.mark.parametrize("number", range(int(os.environ.get("EVTC_GRADIENT_JAX_CASES", "4"))))
def test_random_programs_under_jax(jax, number):
    """Also under vmap, where the second example has some of the inputs halved."""
    case = Case(number)
    operation = case.operation(case.outputs)
    inputs = {name: value.numpy() if torch.is_tensor(value) else value for name, value in case.inputs.items()}
    outputs = [out.detach().double().requires_grad_() for out in case.by_pytorch(case.inputs)]
    weights = [
        each.float().numpy() for each in torch.autograd.grad(case.loss(outputs), outputs, materialize_grads=True)
    ]

    def run(arrays):
        return jax.tree.leaves(operation(**inputs | arrays))

    def loss(arrays):
        return sum((weight * out).sum() for weight, out in zip(weights, run(arrays), strict=True))

    wanted = {name: inputs[name] for name in case.wanted}
    found = {name: torch.from_dlpack(value).cpu() for name, value in jax.jit(jax.grad(loss))(wanted).items()}
    require_agreement(number, case, found, case.gradients(case.by_pytorch))

    mapped = jax.jit(jax.vmap(run))({name: jax.numpy.stack([value, value / 2]) for name, value in wanted.items()})
    for example, factor in enumerate((1, 0.5)):
        expected = case.by_evtc(case.inputs | {name: factor * case.inputs[name] for name in wanted})
        for result, value in zip(mapped, expected, strict=True):
            found = torch.from_dlpack(result[example]).cpu()
            torch.testing.assert_close(found, value, equal_nan=True, msg=f"case {number}:\n{case}\n".__add__)
