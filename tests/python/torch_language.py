"""evtc's language is Python, so with these definitions PyTorch runs a program itself, in f64, under autograd."""

import ast
import functools
import math

import numpy as np
import torch
import torch.nn.functional as F

import evtc

# The interpreter's random numbers are tested elsewhere.
uniform = evtc.gemm("D: f32 = random(seed) + accum")


def tensor(value):
    value = value if isinstance(value, torch.Tensor) else torch.tensor(value, dtype=torch.double)
    return value if value.is_floating_point() else value.double()


def on_tensors(function):
    return lambda *values: function(*map(tensor, values))


def reduction(function):
    return lambda x, dim=None, keepdim=False: function(
        x, dim=tuple(range(x.dim())) if dim is None else dim, keepdim=keepdim
    )


def slope_of(activation):
    def gradient(dy, x):
        x = x if x.requires_grad and torch.is_grad_enabled() else x.detach().requires_grad_()
        with torch.enable_grad():
            return dy * torch.autograd.grad(activation(x).sum(), x, create_graph=True)[0]

    return gradient


def cast(x, dtype):
    """The gradient passes unrounded."""
    return x + (x.to(dtype).double() - x).detach() if dtype.is_floating_point else x.round().to(dtype)


def positions(shape, index):
    """Where each element of x[index] lies in the flattened x, by NumPy's rules; one past its end if outside x."""
    items, count = list(index) if isinstance(index, tuple) else [index], math.prod(shape)
    numbers = np.arange(count).reshape(shape)
    unnamed = len(shape) - sum(item is not None and item is not ... for item in items)
    for place, item in enumerate(items):
        if torch.is_tensor(item):
            axis = int(np.sum([unnamed if each is ... else each is not None for each in items[:place]]))
            numbers = np.pad(numbers, [(0, int(each == axis)) for each in range(len(shape))], constant_values=count)
            items[place] = torch.where((item >= 0) & (item < shape[axis]), item, shape[axis]).numpy()
    return torch.tensor(np.array(numbers[tuple(items)]))


def flat_with_spare(x):
    return torch.cat([x.flatten(), x.new_full((1,), math.nan if x.is_floating_point() else 0)])


def subscript(x, index):
    return flat_with_spare(x)[positions(x.shape, index)] if torch.is_tensor(x) else x[index]


def store(x, index, value):
    places = positions(x.shape, index)
    written = flat_with_spare(x).index_put((places.flatten(),), tensor(value).expand(places.shape).flatten())
    return written[:-1].view(x.shape)


def take_along_axis(x, ids, dim=-1):
    exists = (ids >= 0) & (ids < x.shape[dim])
    return torch.where(exists, torch.take_along_dim(x, ids.long() * exists, dim), math.nan)


def add_along_axis(x, ids, size, dim=-1):
    x, ids = torch.broadcast_tensors(x, torch.where((ids >= 0) & (ids < size), ids.long(), size))
    shape = list(x.shape)
    shape[dim] = size + 1
    return x.new_zeros(shape).scatter_add(dim, ids, x).narrow(dim, 0, size)


def members(offsets, extent):
    """For each group, the places that it has."""
    ends = offsets.long().clamp(0, extent).cummax(0)[0].tolist()
    return [slice(begin, end) for begin, end in zip([0, *ends], ends, strict=False)]


def scaled(x, scale, block):
    """Along the last axis, and in spans of the one before it."""
    if scale is None:
        return x
    spans = scale if scale.shape[-2] == x.shape[-2] else scale.repeat_interleave(128, -2)
    return x * spans.repeat_interleave(block, -1)[..., : x.shape[-2], : x.shape[-1]]


def matmul(x, y, offsets=None, scale_a=None, scale_b=None, block=128):
    x, y = scaled(x, scale_a, block), y if scale_b is None else scaled(y.mT, scale_b.mT, block).mT
    if offsets is None:
        return x @ y
    if y.dim() == 2:
        return torch.stack([x[:, part] @ y[part] for part in members(offsets, len(y))])
    rows = torch.cat([x[part] @ each for part, each in zip(members(offsets, len(x)), y, strict=True)])
    return F.pad(rows, (0, 0, 0, len(x) - len(rows)))


def groups_of_rows(offsets, count):
    groups = torch.full((count,), len(offsets) - 1)
    for group, part in enumerate(members(offsets, count)):
        groups[part] = group
    return groups


def topk(x, count, dim=-1):
    return tuple(each.narrow(dim, 0, count) for each in x.sort(dim=dim, descending=True, stable=True))


def clamp(x, lo=None, hi=None, *, min=None, max=None):
    bounds = (lo if min is None else min, hi if max is None else max)
    if not any(map(torch.is_tensor, bounds)):
        return torch.clamp(tensor(x), *bounds)
    return torch.clamp(tensor(x), *(None if bound is None else tensor(bound) for bound in bounds))


def rms_norm(x, weight=1.0, eps=1e-6):
    return F.rms_norm(x, x.shape[-1:], eps=eps) * weight


def layer_norm(x, weight=1.0, bias=0.0, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], eps=eps) * weight + bias


class Subscripts(ast.NodeTransformer):
    """Makes calls of them, since PyTorch's own would wrap an index, or refuse it."""

    def call(self, name, target, *rest):
        index = ast.Subscript(ast.Name("_indices", ast.Load()), self.visit(target.slice), ast.Load())
        return ast.Call(ast.Name(name, ast.Load()), [self.visit(target.value), index, *rest], [])

    def visit_Subscript(self, node):
        return self.call("_subscript", node)

    def visit_Assign(self, node):
        target = node.targets[0]
        if not isinstance(target, ast.Subscript):
            return self.generic_visit(node)
        return ast.Assign([ast.Name(target.value.id, ast.Store())], self.call("_store", target, self.visit(node.value)))


@functools.cache
def compiled(line):
    return compile(ast.fix_missing_locations(Subscripts().visit(ast.parse(line))), line, "exec")


UNARY = "exp exp2 expm1 log log2 log1p sqrt rsqrt abs sign floor ceil round erf erfc sin cos tanh sigmoid isnan"
gelu_tanh = functools.partial(F.gelu, approximate="tanh")
NAMES = {
    **{name: on_tensors(getattr(torch, name)) for name in (*UNARY.split(), "maximum", "minimum")},
    **{name: getattr(torch, name) for name in ("square", "isinf", "isfinite", "detach", "var")},
    **{each.__name__: each for each in (clamp, take_along_axis, add_along_axis, topk, rms_norm, layer_norm)},
    **{name: getattr(F, name) for name in ("relu", "gelu", "silu", "hardswish", "hardsigmoid", "mish", "logsigmoid")},
    **{name: reduction(getattr(torch, name)) for name in ("sum", "mean", "logsumexp")},
    **{name: getattr(torch, name) for name in ("permute", "reshape", "broadcast_to", "concat", "stack", "argmax")},
    **{f"d{name}": slope_of(getattr(F, name)) for name in ("relu", "gelu", "silu")},
    "sumexp": reduction(lambda x, dim, keepdim: (x - x.amax(dim, keepdim=True)).exp().sum(dim, keepdim)),
    "dgelu_tanh": slope_of(gelu_tanh),
    "gelu_tanh": gelu_tanh,
    "identity": tensor,
    "leaky_relu": lambda x, slope=0.01: (
        torch.where(x > 0, x, x * slope) if isinstance(slope, torch.Tensor) else F.leaky_relu(x, slope)
    ),
    "elu": lambda x, alpha=1.0: (
        torch.where(x > 0, x, alpha * F.elu(x)) if isinstance(alpha, torch.Tensor) else F.elu(x, alpha)
    ),
    "softplus": lambda x, beta=1.0: F.softplus(x * beta) / beta,
    "max": reduction(torch.amax),
    "min": reduction(torch.amin),
    "softmax": lambda x, dim=-1: x.softmax(dim),
    "log_softmax": lambda x, dim=-1: x.log_softmax(dim),
    "floor_divide": functools.partial(torch.div, rounding_mode="floor"),
    "multiply_add": lambda x, y, z: x * y + z,
    "where": lambda c, a, b: torch.where(c, tensor(a), tensor(b)),
    "transpose": lambda x: x.transpose(-2, -1),
    "chunk": lambda x, chunks, dim=-1: x.chunk(chunks, dim),
    "deinterleave": lambda x: (x[..., ::2], x[..., 1::2]),
    "interleave": lambda even, odd: torch.stack((even, odd), -1).flatten(-2),
    "cast": cast,
    "repeat": torch.repeat_interleave,
    "_indices": np.s_,
    "_subscript": subscript,
    "_store": store,
    "f16": torch.half,
    "bf16": torch.bfloat16,
    "i32": torch.int32,
    "inf": math.inf,
}


def positional_names(accum):
    def index(dim, x=accum):
        return torch.arange(x.shape[dim]).view(-1, *[1] * (x.dim() - 1 - dim % x.dim())).expand(x.shape)

    def random(seed):
        with torch.no_grad():
            return uniform(torch.zeros(1, 1), torch.zeros(1, accum.numel()), seed=seed).view(accum.shape).double()

    return {"accum": accum, "index": index, "random": random, "size": lambda dim, x=accum: x.shape[dim]}


def convolve(x, w, stride=1, padding=0, dilation=1, groups=1, mode="correlation"):
    """With channels last."""
    rank = x.dim() - 2
    pads = [
        pad if isinstance(pad, tuple) else (pad, pad)
        for pad in (padding if isinstance(padding, tuple) else [padding] * rank)
    ]
    x = F.pad(x.movedim(-1, 1), [side for pad in reversed(pads) for side in pad])
    w = w.movedim(-1, 1).flip(list(range(2, 2 + rank)) if mode == "convolution" else [])
    return (F.conv1d, F.conv2d, F.conv3d)[rank - 1](x, w.contiguous(), None, stride, 0, dilation, groups).movedim(1, -1)


def run(lines, inputs, product=torch.matmul):
    """Every name's last value. Lines that assign A or B come first, and then one that may assign accum."""
    names = NAMES | positional_names(None) | inputs

    def grouped(x, y, offsets=None):
        names["group_index"] = lambda: groups_of_rows(offsets, len(x))
        return matmul(x, y, offsets)

    names["matmul"] = grouped
    for line in lines:
        if names["accum"] is None and not line.startswith(("A = ", "B = ", "accum = ")):
            names |= positional_names(product(names["A"], names["B"]))
        exec(compiled(line), names)
        if line.startswith("accum = "):
            names |= positional_names(names["accum"])
    return names
