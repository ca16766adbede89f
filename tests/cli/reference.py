"""The language's operations in NumPy, on f64 and i32 arrays. Shares nothing with evtc but their definitions."""

import ml_dtypes
import numpy as np
from scipy import special

FILE_TYPES = {
    **dict.fromkeys(["f32", "tf32", "bf16", "e4m3", "e5m2", "e2m1", "e8m0"], np.float32),
    "u4": np.uint8,
    **{"f16": np.float16, "i32": np.int32, "i8": np.int8, "u8": np.uint8, "i4": np.int8, "bool": np.bool_},
}
INTEGER_RANGES = {"i32": (-(2**31), 2**31 - 1), "i8": (-128, 127), "u8": (0, 255), "i4": (-8, 7), "u4": (0, 15)}
FLOAT_TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
FP8_TYPES = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}


def round_to_tf32(x):
    bits = x.astype(np.float32).view(np.uint32)
    rounded = (bits + 0xFFF + (bits >> 13 & 1)) & 0xFFFFE000
    return np.where(np.isnan(x), np.nan, rounded.view(np.float32))


def cast(x, name):
    """Values of f32 or i32 as the type rounds them, in the NumPy type that its files have."""
    x = np.asarray(x, np.float64)
    with np.errstate(all="ignore"):
        if name in INTEGER_RANGES:
            x = np.rint(np.clip(np.nan_to_num(x), *INTEGER_RANGES[name]))
        elif name in FP8_TYPES:
            largest = float(ml_dtypes.finfo(FP8_TYPES[name]).max)
            x = np.clip(x, -largest, largest).astype(FP8_TYPES[name])
        elif name in FLOAT_TYPES:
            x = x.astype(FLOAT_TYPES[name])
        elif name == "e2m1":
            x = np.clip(np.nan_to_num(x), -6, 6).astype(ml_dtypes.float4_e2m1fn)
        elif name == "e8m0":
            x = 2 ** np.ceil(np.log2(np.clip(x, 2.0**-127, 2.0**127)))
        elif name == "tf32":
            x = round_to_tf32(x)
        return x.astype(FILE_TYPES[name])


def unpack(x, name, dim=-1):
    """In the NumPy type that its files have."""
    stored = FLOAT_TYPES | FP8_TYPES | {"e2m1": ml_dtypes.float4_e2m1fn, "e8m0": ml_dtypes.float8_e8m0fnu}
    data = np.ascontiguousarray(np.moveaxis(x, dim, -1)).view(np.uint8)
    if name in ("i4", "u4", "e2m1"):
        data = np.stack([data & 15, data >> 4], axis=-1).reshape(*data.shape[:-1], -1)
    fields = (data ^ 8).view(np.int8) - 8 if name == "i4" else data.view(stored.get(name, FILE_TYPES[name]))
    with np.errstate(invalid="ignore"):
        return np.moveaxis(fields.astype(FILE_TYPES[name]), -1, dim)


def philox(counter, key):
    """Philox4x32-10: four words from four of counter, which may be arrays, and two of key."""
    c0, c1, c2, c3 = (np.asarray(word, np.uint64) for word in counter)
    k0, k1 = key
    low = 2**32 - 1
    for _ in range(10):
        first, second = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = second >> 32 ^ c1 ^ k0, second & low, first >> 32 ^ c3 ^ k1, first & low
        k0, k1 = (k0 + 0x9E3779B9) & low, (k1 + 0xBB67AE85) & low
    return c0, c1, c2, c3


def random(seed, shape):
    count = int(np.prod(shape))
    words = np.stack(philox((np.arange((count + 3) // 4), 0, 0, 0), (int(seed) % 2**32, 0)), axis=-1)
    return (words.ravel()[:count] >> 8).reshape(shape) * 2.0**-24


def normal_cdf(x):
    return special.erfc(-x / np.sqrt(2)) / 2


def tanh_cdf(x):
    """(1 + tanh(u)) / 2 for the cubic u of the approximate GELU."""
    return special.expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))


def softplus(x):
    return np.where(x > 20, x, np.log1p(np.exp(x)))


def hardsigmoid(x):
    return np.clip(x + 3, 0, 6) / 6


def dgelu_tanh(dy, x):
    cdf = tanh_cdf(x)
    return dy * (cdf + x * cdf * tanh_cdf(-x) * 2 * np.sqrt(2 / np.pi) * (1 + 3 * 0.044715 * x**2))


def axes_of(x, dim):
    return tuple(range(x.ndim)) if dim is None else tuple(sorted(int(axis) % x.ndim for axis in np.atleast_1d(dim)))


def reduction(function):
    return lambda x, dim=None, keepdim=False: function(x, axis=axes_of(x, dim), keepdims=keepdim)


def over_flattened(find):
    """argmax or argmin, as the flat index among several axes."""

    def position(x, axis, keepdims):
        moved = np.moveaxis(x, axis, range(-len(axis), 0))
        found = find(moved.reshape(*moved.shape[: -len(axis)], -1), axis=-1)
        return np.expand_dims(found, axis) if keepdims else found

    return position


def sumexp(x, axis, keepdims):
    x = x.astype(np.float64)
    return np.exp(x - x.max(axis=axis, keepdims=True)).sum(axis=axis, keepdims=keepdims)


def softmax(x, dim=-1):
    powers = np.exp(x - x.max(axis=dim, keepdims=True))
    return powers / powers.sum(axis=dim, keepdims=True)


def missing_like(x):
    return np.nan if x.dtype.kind == "f" else x.dtype.type(0)


def padded_for(x, ids, dim):
    """`x` with one missing element at the end of that axis, and `ids` with all that lie outside pointing there."""
    widths = [(0, axis == dim % x.ndim) for axis in range(x.ndim)]
    ids = np.asarray(ids, np.int64)
    inside = (ids >= 0) & (ids < x.shape[dim])
    return np.pad(x, np.int64(widths), constant_values=missing_like(x)), np.where(inside, ids, x.shape[dim])


def take(x, ids, dim=0):
    return np.take(*padded_for(x, ids, dim), axis=dim)


def take_along_axis(x, ids, dim=-1):
    return np.take_along_axis(*padded_for(x, ids, dim), axis=dim)


def add_along_axis(x, ids, size, dim=-1):
    x, ids = np.broadcast_arrays(x, ids)
    sums = np.zeros([size if axis == dim % x.ndim else extent for axis, extent in enumerate(x.shape)], x.dtype)
    places = list(np.indices(x.shape))
    places[dim] = ids
    inside = (ids >= 0) & (ids < size)
    np.add.at(sums, tuple(place[inside] for place in places), x[inside])
    return sums


def topk(x, count, dim=-1):
    """A stable sort puts NaN last and the first of equals first, so sort the reverse and reverse that."""
    order = x.shape[dim] - 1 - np.flip(np.argsort(np.flip(x, dim), axis=dim, kind="stable"), dim)
    places = np.take(order, np.arange(count), axis=dim)
    return np.take_along_axis(x, places, dim), places.astype(np.int32)


def rms_norm(x, weight=1, eps=1e-6):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps) * weight


def layer_norm(x, weight=1, bias=0, eps=1e-5):
    return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + eps) * weight + bias


SAME_IN_NUMPY = "exp exp2 expm1 log log2 log1p sqrt abs sign floor ceil round sin cos isnan maximum minimum where tanh"

FUNCTIONS = {
    **{name: getattr(np, name) for name in [*SAME_IN_NUMPY.split(), "inf", "nan", "pi"]},
    "np": np,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": special.erf,
    "clamp": lambda x, min=None, max=None: np.clip(x, min, max),
    "square": np.square,
    "isinf": np.isinf,
    "isfinite": np.isfinite,
    "detach": lambda x: x,
    "logsigmoid": special.log_expit,
    "multiply_add": lambda x, y, z: x * y + z,
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x, slope=0.01: np.where(x > 0, x, x * np.float32(slope)),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "gelu": lambda x: x * normal_cdf(x),
    "gelu_tanh": lambda x: x * tanh_cdf(x),
    "silu": lambda x: x * special.expit(x),
    "sigmoid": special.expit,
    "hardswish": lambda x: x * hardsigmoid(x),
    "hardsigmoid": hardsigmoid,
    "softplus": softplus,
    "mish": lambda x: x * np.tanh(softplus(x)),
    "drelu": lambda dy, x: np.where(x <= 0, 0, dy),
    "dgelu": lambda dy, x: dy * (normal_cdf(x) + x * np.exp(-x * x / 2) / np.sqrt(2 * np.pi)),
    "dgelu_tanh": dgelu_tanh,
    "dsilu": lambda dy, x: dy * special.expit(x) * (1 + x * special.expit(-x)),
    "sum": reduction(np.sum),
    "mean": reduction(np.mean),
    "max": reduction(np.max),
    "min": reduction(np.min),
    "logsumexp": reduction(lambda x, **axes: np.logaddexp.reduce(x.astype(np.float64), **axes)),
    "sumexp": reduction(sumexp),
    "argmax": reduction(over_flattened(np.argmax)),
    "argmin": reduction(over_flattened(np.argmin)),
    "softmax": softmax,
    "var": lambda x, dim=None, correction=1, keepdim=False: np.var(x, axis=dim, ddof=correction, keepdims=keepdim),
    "repeat": lambda x, times, dim=None: np.repeat(x, times, axis=dim),
    **{each.__name__: each for each in (take, take_along_axis, add_along_axis, topk, rms_norm, layer_norm)},
    "permute": lambda x, indices: np.transpose(x, indices),
    "reshape": lambda x, new_shape: np.reshape(x, new_shape),
    "transpose": lambda x: np.swapaxes(x, -1, -2),
    "stack": lambda parts, dim=0: np.stack(parts, axis=dim),
    "concat": lambda parts, dim=0: np.concatenate(parts, axis=dim),
    "chunk": lambda x, count: np.split(x, count, axis=-1),
    "deinterleave": lambda x: (x[..., ::2], x[..., 1::2]),
    "interleave": lambda even, odd: np.stack((even, odd), axis=-1).reshape(*even.shape[:-1], -1),
}


def namespace(values):
    """The functions, and `values` with floats widened. `accum`, if it is among them, shapes index, size and random."""
    accum = values.get("accum")
    return {
        **FUNCTIONS,
        "index": lambda dim, x=accum: np.indices(x.shape, np.int32)[dim],
        "size": lambda dim, x=accum: x.shape[dim],
        "random": lambda seed: random(seed, accum.shape),
        **{name: np.float64(value) if np.asarray(value).dtype.kind == "f" else value for name, value in values.items()},
    }
