"""evtc's language is Python, so with these definitions PyTorch runs a program itself, in f64, under autograd."""

import functools
import math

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


def every(x, dim, start, stop, step):
    """x[start:stop:step] along `dim`, since PyTorch has no negative steps."""
    return x.index_select(dim, torch.tensor(range(x.shape[dim])[start:stop:step], dtype=torch.long))


UNARY = "exp exp2 expm1 log log2 log1p sqrt rsqrt abs sign floor ceil round erf erfc sin cos tanh sigmoid isnan"
gelu_tanh = functools.partial(F.gelu, approximate="tanh")
NAMES = {
    **{name: on_tensors(getattr(torch, name)) for name in (*UNARY.split(), "maximum", "minimum", "clamp")},
    **{name: getattr(F, name) for name in ("relu", "gelu", "silu", "hardswish", "hardsigmoid", "mish")},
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
    "every": every,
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
    return (F.conv1d, F.conv2d, F.conv3d)[rank - 1](x, w, None, stride, 0, dilation, groups).movedim(1, -1)


def run(lines, inputs, product=torch.matmul):
    """Every name's last value. Lines that assign A or B come first."""
    names = NAMES | positional_names(None) | inputs
    for line in lines:
        if names["accum"] is None and not line.startswith(("A = ", "B = ")):
            names |= positional_names(product(names["A"], names["B"]))
        exec(line, names)
    return names
