"""Writes random PyTorch functions: a product of any kind, and whatever may follow one."""

import random
from dataclasses import replace

import torch
from graph_case import BATCH, TYPES, Case, scope, written

NAMES = {dtype: name for name, dtype in TYPES.items()}
INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int32, torch.int64, torch.int64]
# Few of these fit in 16 bits, and some not in f32.
NUMBERS = [0.5, 2, -3, 0.1, 1 / 3, -0.7, 1e-3, 257, 2049.0, -10000.0, 1234.567, 50001, 16777217]
LARGE_INTEGERS = [127, -128, 255, 257, 32767, 50000, 2**24, 2**24 + 1, 2**31 - 1, -(2**31), 2**32 + 1, 2**53 + 1]
COMPARISONS = ["==", "==", "!=", "<", "<=", ">", ">="]
SMOOTH = """X.tanh(); X.sigmoid(); -X; X.abs(); X.relu(); X.relu(); X.sin(); X.cos(); X.erf(); X.erfc()
    F.gelu(X); F.silu(X)
    F.gelu(X, approximate='tanh'); 0.5 * X * (1 + torch.tanh(0.7978845608028654 * (X + 0.044715 * X ** 3))); X ** 2
    X.relu().log1p(); (X.abs() + 1).log(); (X.abs() + 1).log2(); (X * X + 1).rsqrt(); (X.abs() + 1).sqrt(); F.mish(X)
    X.clamp(max=4).exp(); X.clamp(-8, 3).expm1(); (-X.abs()).exp2(); (X.abs() + 2).reciprocal(); (X.abs() + 1) ** 0.7
    F.leaky_relu(X, 0.1); F.hardswish(X); F.softplus(X); F.elu(X); F.hardtanh(X); 1 - X.tanh() ** 2; X.atan()"""
STEPPED = "X.floor(); X.ceil(); (X * 4).round(); X.sign(); X.trunc(); X.bool().to(f32); X.isnan().to(f32); X % 2"
VIEWS = """X.unbind(D)[0]; X.select(D, -1); X.narrow(D, 0, 1); X.chunk(2, D)[-1]; X.split(3, D)[0]; X.transpose(D, -1)
    X.unsqueeze(D); X.flatten(); X.unfold(D, 1, 2); X.diagonal(0, 0, -1); X[..., 1::2]; X.movedim(D, 0); X.detach()
    X[None].expand(2, *X.shape); X.tensor_split(2, D)[0]"""
RECUTS = """X[..., 3:]; X[..., -5:-1]; X[..., 1::3]; torch.cat((X[..., 3:], X[..., :3].tanh()), -1)
    torch.cat((X, -X), D); torch.stack((X, X * X), -1); X.split([1, X.shape[-1] - 1], -1)[1] * 3
    X[..., 2:] * X[..., :-2]; X.sum(D, True).expand(X.shape) * 3 + X"""
CONVOLUTIONS = {"conv1d": 1, "conv2d": 2, "conv3d": 3, "conv_transpose1d": 1, "conv_transpose2d": 2}


class Author:
    def __init__(self, seed, device):
        self.rng, self.generator = random.Random(seed), torch.Generator().manual_seed(seed)
        rng = self.rng
        self.is_grouped = seed % 10 == 3
        self.is_routed = seed % 20 == 13
        self.is_layer = seed % 10 in (1, 6, 8)  # of a language model
        self.has_wide_norm = seed % 20 == 17
        self.has_lookups, self.caps_logits = seed % 20 in (0, 5), seed % 20 > 10
        autocast = rng.choice(["bf16", "f16"]) if rng.random() < 0.15 and not self.is_grouped else None
        self.dtype = torch.float32 if autocast else rng.choice([*TYPES.values(), torch.bfloat16])
        self.dtype = torch.bfloat16 if self.is_grouped else self.dtype  # PyTorch compiles grouped_mm in no other
        # With small integers the products are exact and ties are common.
        self.data = rng.choice(["gaussian", "gaussian", "integers", "large integers"])
        self.case = Case(device, has_backward=rng.random() < 0.55, autocast=autocast, is_dynamic=rng.random() < 0.15)
        self.values, self.returned, self.forbids_gradients = {}, [], False

    def write(self):
        rng = self.rng
        start = Author.grouped_product if self.is_grouped else Author.product
        start = Author.routed_product if self.is_routed else start
        start = Author.norm_between_products if self.has_wide_norm else start
        x = (rng.choice(LAYERS) if self.is_layer else start)(self)
        weights = STEPS | LAYER_STEPS if self.is_layer else STEPS
        weights = weights | LOOKUP_STEPS if self.has_lookups else weights
        steps = [step for step, weight in weights.items() for _ in range(weight)]
        for _ in range(rng.choice([0, 1, 2, 2, 3, 3, 4, 5, 7])):
            x = x if rng.random() < 0.85 else rng.choice(self.floats())
            x = rng.choice(steps)(self, x) or x
        ending = self.returned_view(x) if rng.random() < 0.25 else None
        others = rng.sample(list(self.case.lines), min(rng.choice([0, 0, 1, 2]), len(self.case.lines)))
        case = replace(self.case, outputs=tuple(dict.fromkeys([ending or x, *self.returned, *others])))
        checkpoint_from = rng.choice([0, 0, rng.randrange(len(case.lines))]) if rng.random() < 0.35 else None
        return replace(case, checkpoint_from=checkpoint_from, forbids_tf32_late=rng.random() < 0.8).pruned()

    def floats(self):
        return [name for name in self.case.lines if self.values[name].is_floating_point()]

    def assign(self, text):
        """The new value's name, or None if PyTorch refuses it."""
        try:
            with self.case.casting():
                value = eval(written(text), scope() | self.values)
        except (RuntimeError, IndexError, ValueError, TypeError, OverflowError):
            return None
        if not 0 < value.numel() < 2**21:
            return None
        name = f"v{len(self.case.lines)}"
        self.case.lines[name], self.values[name] = text, value
        return name

    def given(self, tensor, prefix="x"):
        order = self.rng.sample(range(tensor.dim()), tensor.dim())
        if self.rng.random() < 0.3:
            tensor = tensor.permute(order).contiguous().permute([order.index(axis) for axis in range(tensor.dim())])
        name = f"{prefix}{len(self.case.inputs)}"
        self.case.inputs[name] = self.values[name] = tensor.to(self.case.device, copy=True)
        if prefix == "c":
            self.values[name] = self.values[name].clone()
        return name

    def floats_of(self, shape, dtype=None, scale=1.0, prefix="x"):
        if self.data == "gaussian":
            return self.given((torch.randn(shape, generator=self.generator) * scale).to(dtype or self.dtype), prefix)
        limit = 40 if self.data == "large integers" else 2
        return self.given(
            torch.randint(-limit, limit + 1, shape, generator=self.generator).to(dtype or self.dtype), prefix
        )

    def picked(self, shape, choices, dtype):
        places = torch.randint(len(choices), shape, generator=self.generator)
        return self.given(
            torch.tensor(choices, dtype=torch.float64 if dtype in NAMES else torch.int64)[places].to(dtype)
        )

    def shape_beside(self, x):
        shape = self.values[x].shape
        kept = self.rng.choice([*[shape] * 4, shape[-1:], [self.rng.choice([1, extent]) for extent in shape], ()])
        return tuple(kept)

    def axis(self, x):
        rank = max(self.values[x].dim(), 1)
        return -1 if self.rng.random() < 0.6 else self.rng.randrange(rank)

    def held(self, number, x):
        return f"<{number!r} as {NAMES[self.values[x].dtype]}>"

    def one_of(self, table, x):
        text = self.rng.choice(table.replace("\n", ";").split(";")).strip()
        return self.assign(text.replace("X", x).replace("D", str(self.axis(x))))

    def product(self):
        rng = self.rng
        m, k = rng.choice([BATCH, BATCH, BATCH, 1, 8, 70]), rng.choice([2, 5, 16, 24])
        n = rng.choice([7, 8, 16, 32, 128, 264, 512])
        kind = rng.choice(["mm", "mm", "linear", "linear", "bmm", "addmm", "baddbmm", "einsum", "conv", "conv", "wide"])
        if kind == "conv":
            return self.convolution()
        if kind == "wide":  # large and unaligned, so that it is padded
            m, k, n = 1100, 8, 515
        batch = (rng.choice([1, 3]),) if kind in ("bmm", "baddbmm") else ()
        rows = (2,) * (kind == "einsum" or (kind == "linear" and rng.random() < 0.5))
        a = self.floats_of((*batch, *rows, m, k))
        if kind == "linear":
            return self.assign(f"F.linear({a}, {self.floats_of((n, k), scale=k**-0.5)}, {self.floats_of((n,))})")
        b = self.floats_of((*batch, k, n), scale=k**-0.5)
        if kind in ("addmm", "baddbmm"):
            return self.with_addend(kind, a, b, rng.choice([(n,), (m, 1), (*batch, m, n)]))
        product = self.assign(f"torch.einsum('bmk,kn->mbn', {a}, {b})" if kind == "einsum" else f"{a} @ {b}")
        return (self.returned_view(product) or product) if kind == "wide" and rng.random() < 0.4 else product

    def grouped_product(self):
        """PyTorch requires aligned lines, in the gradients too, and leaves rows past the last offset undefined."""
        rng = self.rng
        m, k, n = rng.choice([BATCH, BATCH, 8, 70]), rng.choice([8, 16, 24]), rng.choice([8, 16, 32, 264])
        eighths = [*sorted(rng.choices(range(9), k=rng.choice([0, 2, 4]))), 8]
        a = f"{self.floats_of((m, k))}.contiguous()"
        if rng.random() < 0.5:
            a = f"{self.floats_of((5, k))}.contiguous()[{self.picked((m,), range(-5, 5), rng.choice(INTEGERS[-4:]))}]"
        ends = f"{self.given(torch.tensor(eighths, dtype=torch.int32))} * {a}.shape[0] // 8"
        if rng.random() < 0.3:
            return self.assign(f"grouped_mm({a}.T, {self.floats_of((m, n))}.contiguous(), {ends})")
        layout = rng.choice(["contiguous()", "mT.contiguous().mT"])
        return self.assign(f"grouped_mm({a}, {self.floats_of((len(eighths), k, n), scale=k**-0.5)}.{layout}, {ends})")

    def routed_product(self):
        """Rows are sorted, multiplied and summed again. Some indices only look like a permutation."""
        rng = self.rng
        tokens, share, k, n = rng.choice([BATCH, 4]), rng.choice([1, 2, 3, 8]), rng.choice([8, 16]), rng.choice([8, 32])
        keys = self.picked((tokens, share), range(3), torch.int64)
        order = self.assign(f"{keys}.flatten().sort(stable=True)[{rng.choice([1, 1, 1, 1, 0])}]")
        rows = f"{self.floats_of((tokens, k))}.contiguous()[{order} // {share + (rng.random() < 0.15)}]"
        mask = self.assign(f"{keys}.flatten()[{order}][:, None] > 1")
        other = self.assign(f"{keys}.reshape(-1, 1) > 0") if rng.random() < 0.2 else mask
        has_masks = rng.random() < 0.6
        rows += f".masked_fill({mask}, {rng.choice([0, 0, 2])})" * has_masks
        ends = f"{self.given(torch.tensor([3, 3, 8], dtype=torch.int32))} * {order}.shape[0] // 8"
        weights = f"{self.floats_of((3, k, n), scale=k**-0.5)}.contiguous()"
        y = self.assign(f"grouped_mm({rows}, {weights}, {ends})" + f".masked_fill({other}, 0)" * has_masks)
        y = (rng.random() < 0.6 and self.smooth(y)) or y
        places = f"torch.arange({order}.shape[0], device={order}.device)"
        back = rng.choice(
            [f"torch.zeros_like({order}).index_put(({order},), {places})", f"{order}.argsort(stable=True)"]
        )
        back = back if "[1]" in self.case.lines[order] else order
        forms = [f"view(-1, {share}, {n}).sum(1)"] * 3 + [f"view({share}, -1, {n}).sum(0, True)", "sum(-1)", "sum(0)"]
        return self.assign(f"{y}[{back}].{rng.choice(forms)}")

    def tokens(self, k):
        rows = self.rng.choice([(BATCH,), (BATCH,), (2, BATCH), (2, BATCH), (1,), (3, 4)])
        return self.floats_of((*rows, k))

    def linear(self, x, n, has_bias=False, is_transposed=True):
        k = self.values[x].shape[-1]
        weight = self.floats_of((n, k), scale=k**-0.5, prefix=self.rng.choice("wwwx"))
        weight += ".contiguous()" if is_transposed else ".T.contiguous().T"
        return self.assign(f"F.linear({x}, {weight}, {self.floats_of((n,)) if has_bias else None})")

    def projection(self):
        """Some are as wide as a cluster of tiles."""
        n = self.rng.choice([16, 64, 96, 264, 512, 520, 2056])
        x = self.linear(self.tokens(self.rng.choice([5, 16])), n, self.rng.random() < 0.3)
        return self.rng.choice([Author.residual_and_norm, Author.residual_and_norm, Author.rotated])(self, x) or x

    def projections(self):
        """Of one operand. Their gradients are a sum of products."""
        rng = self.rng
        x, has_bias = self.tokens(rng.choice([5, 16, 24])), rng.random() < 0.4
        x = (rng.random() < 0.3 and self.smooth(x)) or x
        results, has_caches = [], rng.random() < 0.25
        for _ in range(rng.choice([2, 2, 3, 3, 5])):
            y = self.linear(
                x, rng.choice([64, 64, 64, 64, 128, 24]), has_bias and rng.random() < 0.8, rng.random() < 0.9
            )
            step = rng.choice([None, None, Author.rotated, Author.rotated, Author.smooth, Author.with_input])
            results.append((step and step(self, y)) or y)
            if has_caches:
                self.written(results[-1])
        met = rng.random() < 0.6 and self.combined(results[0], results[1])
        self.returned += results[2:] if met else results[1:]
        return met or results[0]

    def sum_of_products(self):
        rng = self.rng
        x, n = self.tokens(rng.choice([5, 16])), rng.choice([7, 16, 64, 264])
        terms = [self.linear(x, n, rng.random() < 0.4)]
        for _ in range(rng.choice([1, 1, 2, 4])):
            shape = self.values[x].shape[:-1]
            left = self.linear(x, 8) if rng.random() < 0.5 else self.floats_of((*shape, rng.choice([3, 16])))
            term = self.linear(left, n, rng.random() < 0.1, rng.random() < 0.8)
            scaled = rng.random() < 0.5 and self.assign(f"{term} * {rng.choice([2.0, 0.25, -4, 1.0, 0.3])}")
            terms.append(scaled or term)
        terms += [self.floats_of(self.values[terms[0]].shape) for _ in range(rng.choice([0, 0, 1, 2]))]
        while len(terms) > 1:
            rng.shuffle(terms)
            terms.append(self.assign(f"{terms.pop()} {rng.choice('+++++-')} {terms.pop()}"))
        return terms[0]

    def linear_loss(self):
        rng = self.rng
        x, words = self.tokens(rng.choice([5, 16])), rng.choice([7, 64, 300])
        x = (rng.random() < 0.5 and self.residual_and_norm(x)) or x
        logits = self.linear(x, words, rng.random() < 0.4) + rng.choice(["", ".to(f32)", ".to(f32)"])
        logits = f"(({logits} / 2.5).tanh() * 2.5)" if self.caps_logits else logits
        labels = self.picked(self.values[x].shape[:-1], [*range(words), *[-100] * (words // 4)], torch.int64)
        settings = f"reduction={rng.choice(['mean', 'sum', 'none'])!r}, label_smoothing={rng.choice([0.0, 0.0, 0.1])}"
        return self.assign(f"F.cross_entropy({logits}.view(-1, {words}), {labels}.flatten(), {settings})")

    def scaled_product(self):
        """PyTorch has no gradient for it."""
        rng = self.rng
        self.case = replace(self.case, has_backward=False, autocast=None, is_dynamic=False)
        self.forbids_gradients = True
        m, k, n = rng.choice([1, BATCH, 144]), rng.choice([16, 256, 272]), rng.choice([16, 128, 272])
        rows, blocks, columns = (-(-extent // 128) for extent in (m, k, n))
        forms = [((), ()), ((1, 1), (1, 1)), ((m, 1), (1, n)), ((m, 1), (1, n)), ((m, blocks), (blocks, columns))]
        shapes = rng.choice([*forms, ((m, blocks), (blocks, n)), ((rows, blocks), (blocks, n))])
        a, b = (self.picked(shape, [0, 1, -1.5, 0.125, 3.5, -7], torch.float32) for shape in ((m, k), (k, n)))
        scales = ", ".join(self.picked(shape, [0.3, 1, 0.011, 2**-5], torch.float32) for shape in shapes)
        dtype = rng.choice(["bf16", "bf16", "f16", "f32"])
        bias = self.floats_of((n,), TYPES[dtype]) if dtype != "f32" and rng.random() < 0.4 else None
        return self.assign(f"scaled_mm({a}, {b}, {scales}, {bias}, {dtype})")

    def written_product(self):
        x = self.product()
        self.written(x)
        return self.returned[-1] if self.returned and self.rng.random() < 0.8 else x

    def written(self, x):
        """Into an input, which may also be read before or after."""
        rng, value = self.rng, self.values[x]
        if not value.dim() or (self.case.is_dynamic and BATCH in value.shape[1:]):
            return None
        self.case, self.forbids_gradients = replace(self.case, has_backward=False), True
        shape, axis = list(value.shape), rng.randrange(value.dim())
        is_a_cache = rng.random() < 0.6 and not (self.case.is_dynamic and shape[axis] == BATCH)
        shape[axis] += 3 * is_a_cache
        target = self.floats_of(shape, value.dtype, prefix="c")
        self.returned += [self.assign(f"{target} * 2")] if rng.random() < 0.15 else []
        forms = "C.add_(X); C.add_(X); C.copy_(X); C.mul_(0.5).add_(X); C.copy_((C + X).softmax(-1))"
        forms += "; C.copy_(C.flip(0) + X)"
        if is_a_cache:
            places = torch.randperm(shape[axis], generator=self.generator)[3:]
            slots, from_the_end = self.given(places), self.given(places - shape[axis] * (places % 2))
            forms = f"C.index_copy_({axis}, {slots}, X)"
            forms += f"; torch.ops.aten.index_put_(C, [{'None, ' * axis}{from_the_end}], X)"
        reading = rng.choice([".shape[0] * torch.ones(1)"] * 2 + [".tanh().contiguous()"])
        text = rng.choice(forms.split("; ")).replace("C", target).replace("X", x)
        self.returned += filter(None, [self.assign(text + reading)])
        return None

    def rotated(self, x):
        """By halves or by pairs, over all or some of each head's columns."""
        rng = self.rng
        x = self.assign(f"{x}.unflatten(-1, (-1, {rng.choice([8, 16, 32])}))")
        if x is None or self.values[x].dim() < 3:
            return x
        x = (rng.random() < 0.3 and self.assign(f"{x} * ({x}.pow(2).mean(-1, True) + 1e-3).rsqrt()")) or x
        is_by_head = rng.random() < 0.6
        x = self.assign(f"{x}.transpose(-2, -3)") if is_by_head else x
        shape = self.values[x].shape
        width = shape[-1] // rng.choice([1, 1, 2])
        part = self.assign(f"{x}[..., :{width}]")
        cos, sin = (self.floats_of((shape[-2], width) if is_by_head else (shape[-3], 1, width)) for _ in range(2))
        halves = f"torch.cat((-{part}[..., {width // 2}:], {part}[..., :{width // 2}]), -1)"
        pairs = f"torch.stack((-{part}[..., 1::2], {part}[..., ::2]), -1).flatten(-2)"
        y = self.assign(f"{part} * {cos} + {rng.choice([halves, halves, pairs])} * {sin}")
        return y if width == shape[-1] else self.assign(f"torch.cat(({y}, {x}[..., {width}:]), -1)")

    def residual_and_norm(self, x, is_followed=True):
        """With a product behind it, whose gradient's epilogue is the norm's."""
        shape, dtype = self.values[x].shape, self.values[x].dtype
        if not shape:
            return None
        x, gain = self.assign(f"{x} + {self.floats_of(shape, dtype)}"), self.floats_of(shape[-1:], dtype)
        if not x:
            return None
        self.returned += [x] * (self.rng.random() < 0.5)
        by_squares = f"{gain} * (X.to(f32) * (X.to(f32).pow(2).mean(-1, True) + 1e-6).rsqrt()).to({NAMES[dtype]})"
        forms = f"F.layer_norm(X, X.shape[-1:], {gain}); F.rms_norm(X, X.shape[-1:], {gain}, 1e-6)"
        y = self.one_of(f"{by_squares}; {by_squares}; {forms}", x)
        return (y and is_followed and self.rng.random() < 0.5 and self.next_product(y)) or y

    def with_lookup(self, x):
        """Some tables have the very shape of the result."""
        rng, shape = self.rng, self.values[x].shape
        if len(shape) < 2:
            return None
        length = rng.choice([1, 5, 5, 8])
        table = self.floats_of((length, shape[-1]), rng.choice([self.values[x].dtype] * 3 + [torch.float32]))
        table = (rng.random() < 0.2 and self.smooth(table)) or table
        rows = rng.choice([shape[:-1], shape[:-1], shape[:-1], shape[-2:-1]])
        form = rng.choice(["T[I]", "T[I]", "F.embedding(I, T)"] + ["T.index_select(0, I)"] * (len(rows) == 1))
        ids = self.picked(rows, range(-length * (form == "T[I]"), length), rng.choice(INTEGERS[-4:]))
        found = self.assign(form.replace("T", table).replace("I", ids))
        return found and self.combined(x, (rng.random() < 0.3 and self.smooth(found)) or found)

    def gathered(self, x):
        rng, shape, axis = self.rng, list(self.values[x].shape), self.axis(x)
        if not shape:
            return None
        extent, shape[axis] = shape[axis], rng.choice([1, 1, 1, 3])
        picked = self.assign(f"{x}.gather({axis}, {self.picked(shape, range(extent), torch.int64)})")
        forms = [picked, picked, f"{picked} - {x}.logsumexp({axis}, True)", f"{x} * {picked}"]
        return picked and self.assign(rng.choice(forms))

    def beside_its_sum(self, x):
        other = self.floats_of(self.values[x].shape)
        return self.one_of(f"X.mean(D, True) * {other}; X - {other} * (X * {other}).sum(D, True)", x)

    def norm_between_products(self):
        rng = self.rng
        self.case = replace(self.case, has_backward=self.case.has_backward and rng.random() < 0.3)
        x = self.linear(self.tokens(rng.choice([5, 16])), 264, rng.random() < 0.3)
        x = self.residual_and_norm(x, is_followed=False) or x
        first, *others = (self.linear(x, 64, rng.random() < 0.1) for _ in range(rng.choice([1, 1, 2])))
        self.returned += filter(None, others)
        return first or x

    def recut(self, x):
        return self.one_of(RECUTS, x)

    def with_addend(self, kind, a, b, shape):
        addend = self.floats_of(shape)
        alpha, beta = (self.rng.choice([1, 1, 0, 0.5, -2, 0.1]) for _ in range(2))
        for factor, unread in ((alpha, a), (beta, addend)):
            if factor == 0 and not self.case.has_backward:
                self.forbids_gradients = True
                self.values[unread].zero_()
                self.case.inputs[unread] = self.values[unread] * torch.nan
        return self.assign(f"torch.{kind}({addend}, {a}, {b}, alpha={alpha}, beta={beta})")

    def convolution(self):
        rng = self.rng
        kind = rng.choice([*CONVOLUTIONS, "conv2d", "conv2d"])
        rank, groups = CONVOLUTIONS[kind], rng.choice([1, 1, 1, 2])
        ins, outs = rng.choice([3, 4, 8]), rng.choice([4, 8, 16])
        window = [rng.choice([1, 2, 3]) for _ in range(rank)]
        channels = (ins * groups, outs) if "transpose" in kind else (outs * groups, ins)
        x = self.floats_of((rng.choice([1, 2, BATCH]), ins * groups, *(rng.choice([5, 6, 7]) for _ in range(rank))))
        w = self.floats_of((*channels, *window), scale=0.3, prefix=rng.choice("wwx"))
        bias = rng.choice([None, self.floats_of((outs * groups,))])
        geometry = f"{rng.choice([1, 2])}, {rng.choice([0, 1])}, dilation={rng.choice([1, 1, 2])}, groups={groups}"
        return self.assign(f"F.{kind}({x}, {w}, {bias}, {geometry})")

    def next_product(self, x):
        shape, dtype = self.values[x].shape, self.values[x].dtype
        if not 0 < len(shape) < 4 or shape[-1] > 600:
            return None
        return self.assign(f"{x} @ {self.floats_of((shape[-1], self.rng.choice([8, 32])), dtype, shape[-1] ** -0.5)}")

    def smooth(self, x):
        return self.one_of(SMOOTH, x)

    def stepped(self, x):
        return self.one_of(STEPPED, x)

    def with_number(self, x):
        number = self.rng.choice(NUMBERS)
        forms = [f"{x} {sign} {number!r}" for sign in "+-*/"] + [f"{number!r} - {x}"]
        return self.assign(self.rng.choice([*forms, f"{x}.clamp(min={self.held(number, x)})"]))

    def with_input(self, x):
        other = self.floats_of(self.shape_beside(x), self.rng.choice([None, None, None, *NAMES]))
        other = (self.rng.random() < 0.3 and self.smooth(other)) or other
        return self.combined(x, other)

    def combined(self, x, y):
        forms = [f"{x} + {y}", f"{y} - {x}", f"{x} * {y}", f"{x} / ({y}.abs() + 1)", f"torch.maximum({x}, {y})"]
        return self.assign(self.rng.choice([*forms, f"torch.add({x}, {y}, alpha=0.3)", f"{x}.addcmul({y}, {y})"]))

    def with_earlier(self, x):
        y = self.rng.choice(self.floats())
        is_alike = self.values[y].numel() == self.values[x].numel() and self.values[y].shape != self.values[x].shape
        return self.combined(x, self.assign(f"{y}.reshape({x}.shape)") if is_alike else y)

    def integers_beside(self, x):
        """And a large number among them."""
        dtype = self.rng.choice(INTEGERS)
        largest = 1 if dtype == torch.bool else torch.iinfo(dtype).max
        fitting = [number for number in LARGE_INTEGERS if abs(number) <= largest]
        number = self.rng.choice(fitting[-4:] if fitting and self.rng.random() < 0.8 else LARGE_INTEGERS)
        return self.picked(self.shape_beside(x), [0, 1, -2, number - 1, number, number], dtype), number

    def with_integers(self, x):
        t, _ = self.integers_beside(x)
        forms = "X + T; X * T; X + T ** 2.0; X - T ** 3.0; X + T / 3; X + T * 0.5; X + T * T; X + T.to(f32)"
        return self.one_of(f"{forms}; X + torch.sigmoid(T); torch.where(T > 0, X, T)".replace("T", t), x)

    def where_an_integer_is(self, x):
        t, number = self.integers_beside(x)
        other = self.rng.choice([number, number, number + 1, f"<{float(number)} as f32>"])
        return self.assign(f"torch.where({t} {self.rng.choice(COMPARISONS)} {other}, 1.0, {x})")

    def where_a_number_is(self, x):
        number, dtype = self.rng.choice(NUMBERS), self.rng.choice(list(NAMES))
        t = self.picked(self.shape_beside(x), [0, number, number, -number], dtype)
        return self.assign(f"torch.where({t} {self.rng.choice(COMPARISONS)} {self.held(number, t)}, 1.0, {x})")

    def centred(self, x):
        """By some of its own elements, which then cancel exactly."""
        value, is_batch_norm = self.values[x], self.rng.random() < 0.4
        if value.dim() < 2:
            return None
        axis = 1 if is_batch_norm or value.dim() > 3 else value.dim() - 1
        mean = value.movedim(axis, -1).flatten(0, -2)[0].nan_to_num(0, 0, 0).cpu()
        shape = mean.shape if is_batch_norm else (len(mean), *[1] * (value.dim() - 1 - axis))
        mean, gain = self.given(mean.view(shape)), self.picked(shape, [1234.567, 0.3, -77.7], value.dtype)
        shift = self.floats_of(shape, value.dtype)
        if not is_batch_norm:
            return self.assign(f"({x} - {mean}) * {gain} + {shift}")
        variance = self.picked(shape, [1, 0.01, 3], value.dtype)
        return self.assign(f"F.batch_norm({x}, {mean}.detach(), {variance}.detach(), {gain}, {shift})")

    def cast(self, x):
        return self.assign(f"{x}.to({self.rng.choice(list(TYPES))})")

    def masked_softmax(self, x):
        value = self.values[x]
        mask = torch.rand(value.shape[-2:] or (1,), generator=self.generator) < 0.3
        mask[..., :1] = False
        if self.rng.random() < 0.7:
            mask[:1] = mask[..., -1:] = True  # a whole row and a whole column
        lowest = torch.finfo(value.dtype).min
        fill = self.rng.choice([-1e4 if value.dtype == torch.float16 else -1e9] * 2 + [lowest, -torch.inf])
        scaled = self.rng.choice([x, x, f"({x} * 0.3)", f"({x} / 8)"])
        if self.rng.random() < 0.7:
            x = self.assign(f"{scaled}.masked_fill({self.given(mask)}, {self.held(fill, x)})")
        else:
            x = self.assign(f"{scaled} + {self.given(torch.where(mask, fill, 0).to(value.dtype))}")
        return x and self.normalised(x)

    def normalised(self, x):
        forms = "X.softmax(D); X.softmax(D); X.log_softmax(D); X.logsumexp(D); X.to(f32).softmax(D)"
        return self.one_of(f"{forms}; (X - X.amax(D, True)).exp().sum(D)", x)

    def norm(self, x):
        return self.one_of("F.layer_norm(X, X.shape[-1:]); X * (X.pow(2).mean(D, True) + 1e-3).rsqrt()", x)

    def reduced(self, x):
        forms = "X.sum(D); X.mean(D); X.amax(D); X.amax(D); X.amin(D); X.max(D).values; X.amax(); X.mean()"
        return self.one_of(f"{forms}; X - X.amax(D, True); X - X.mean(D, True); X.var(D, correction=0)", x)

    def pooled(self, x):
        """Its gradient goes to whatever equals the extreme."""
        self.case = replace(self.case, has_backward=self.case.has_backward or not self.forbids_gradients)
        return self.one_of("X.amax(D); X.amin(D)", self.smooth(x) or x)

    def loss(self, x):
        shape = self.values[x].shape
        labels = len(shape) > 1 and self.picked((shape[0], *shape[2:]), list(range(shape[1])), torch.int64)
        return self.assign(f"F.cross_entropy({x}, {labels}, reduction='none')") if labels else None

    def decision(self, x):
        """Returns bools of its shape."""
        rng, value, axis = self.rng, self.values[x], self.axis(x)
        if rng.random() < 0.45 and value.dim():
            chosen = self.assign(f"{x}.topk({min(rng.choice([1, 2, 8]), value.shape[axis])}, {axis}).indices")
            return chosen and self.assign(f"torch.zeros_like({x}, dtype=torch.bool).scatter({axis}, {chosen}, True)")
        own = value.flatten()[rng.randrange(value.numel())].nan_to_num(0, 0, 0).item()
        others = [f"{x}.amax({axis}, True)", f"{x}.amin({axis}, True)", self.held(own, x), self.held(0.1, x)]
        others += [f"{x}.mean({axis}, True)", f"({self.case.lines[x]})", self.given(value.nan_to_num().cpu())]
        return self.assign(f"{x} {rng.choice(COMPARISONS)} {rng.choice(others)}")

    def decided(self, x):
        """The gradient of `p` shows what the backward pass decided, and the result what the forward pass did."""
        x = (self.rng.random() < 0.4 and self.assign(f"{x}.softmax(-1)")) or x
        mask = self.decision(x)
        if mask is None:
            return None
        probe = self.given(torch.ones(self.values[x].shape), "p")
        self.returned += filter(None, [self.assign(f"torch.where({mask}, {probe}, 0.0)")])
        return self.assign(self.rng.choice([f"torch.where({mask}, {x}, 0.0)", f"{x} * {mask}"]))

    def position(self, x):
        self.returned += filter(None, [self.one_of("X.argmax(D); X.argmin(D); X.clamp(-99, 99).nan_to_num().int()", x)])

    def rearranged(self, x):
        rank = self.values[x].dim()
        order = self.rng.sample(range(rank), rank)
        forms = f"X.permute({order}); X.permute({order}).contiguous(); X.flatten(0, 1); X.flatten(-2); X.mT"
        groups = f"X.unflatten(-1, (-1, {self.rng.choice([2, 8, 16])}))"
        return self.one_of(f"{forms}; {groups}; {groups}; X.reshape(X.shape[::-1]); torch.mul(*X.chunk(2, D))", x)

    def returned_view(self, x):
        is_long = max(self.values[x].shape, default=0) > 2048  # PyTorch would trace each of unbind's results
        return self.one_of(VIEWS.replace("unbind(D)[0]", "select(D, 0)") if is_long else VIEWS, x)


STEPS = {Author.smooth: 6, Author.stepped: 1, Author.with_number: 2, Author.with_input: 4, Author.with_earlier: 2}
STEPS |= {Author.with_integers: 3, Author.where_an_integer_is: 3, Author.where_a_number_is: 3, Author.centred: 3}
STEPS |= {Author.cast: 1, Author.norm: 1, Author.pooled: 3}
STEPS |= {Author.masked_softmax: 3, Author.normalised: 1, Author.reduced: 4, Author.loss: 1, Author.decided: 4}
STEPS |= {Author.position: 1, Author.rearranged: 4, Author.returned_view: 1, Author.next_product: 2}
LAYERS = [Author.projection, Author.projections, Author.projections, Author.sum_of_products]
LAYERS += [
    Author.projections,
    Author.sum_of_products,
    Author.scaled_product,
    Author.written_product,
    Author.linear_loss,
]
LOOKUP_STEPS = {Author.with_lookup: 25, Author.gathered: 15, Author.beside_its_sum: 10}
LAYER_STEPS = {Author.rotated: 4, Author.residual_and_norm: 6, Author.recut: 10}
