"""The formats of quantised checkpoints: how each stores a matrix of k inputs and n outputs, and how a program reads it.

A shape is made of numbers and of letters, which may be divided, rounding up. In shapes and expressions:

    {word}    the codes in 32 bits          {type}    a code's type          {ones}   32 bits with 1 in each code
    {groups}  the groups along k            {rows}    the extents of x up to its matrices' rows
"""

from typing import NamedTuple

import torch


class Stored(NamedTuple):
    dtypes: tuple[torch.dtype, ...]
    shape: str
    role: str  # codes, scales, zeros, groups (each input's), factor or bias
    is_optional: bool = False


class Format(NamedTuple):
    """The matrix is (codes - zeros) * scales, and each column is then multiplied by `factor`."""

    tensors: dict[str, Stored]  # programs call the first B, and the others by these names
    codes: str  # (k, n)
    scales: str  # (groups, n)
    zeros: str = ""  # (groups, n), for integers. Without their tensor they are the middle code
    factor: str = ""
    helper: str = ""
    bits: tuple[int, ...] = (4,)
    group_size: int | None = None  # where the format leaves no choice
    zero_offset: int = 0  # by which the zeros are stored too low
    ignored: tuple[str, ...] = ()


FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_WORDS, _BYTES, _E4M3 = (torch.int32,), (torch.uint8,), (torch.float8_e4m3fn,)
_GROUPS = Stored((torch.int32, torch.int64), "k", "groups", is_optional=True)
BIAS = Stored(FLOATS, "n", "bias", is_optional=True)

_GPTQ_V2 = Format(
    {
        "qweight": Stored(_WORDS, "k/{word} n", "codes"),
        "scales": Stored(FLOATS, "{groups} n", "scales"),
        "qzeros": Stored(_WORDS, "{groups} n/{word}", "zeros"),
        "g_idx": _GROUPS,
    },
    codes="unpack(B, {type}, dim=-2)",
    scales="scales",
    zeros="unpack(qzeros, {type})",
    bits=(4, 8),
)

# Writers subtract from whole words, so a zero point of 0 has borrowed from its neighbour.
_GPTQ = _GPTQ_V2._replace(zeros="unpack(qzeros + {ones}, {type})", zero_offset=1)

_AWQ = Format(
    {
        "qweight": Stored(_WORDS, "k n/8", "codes"),
        "scales": Stored(FLOATS, "{groups} n", "scales"),
        "qzeros": Stored(_WORDS, "{groups} n/8", "zeros"),
    },
    helper="""def columns(x):  # a word holds 0, 2, 4, 6, 1, 3, 5, 7
    return reshape(transpose(reshape(unpack(x, u4), ({rows}, -1, 2, 4))), ({rows}, -1))""",
    codes="columns(B)",
    scales="scales",
    zeros="columns(qzeros)",
)

_COMPRESSED_TENSORS = Format(
    {
        "weight_packed": Stored(_WORDS, "n k/{word}", "codes"),
        "weight_scale": Stored(FLOATS, "n {groups}", "scales"),
        "weight_zero_point": Stored(_WORDS, "n/{word} {groups}", "zeros", is_optional=True),
        "weight_g_idx": _GROUPS,
    },
    codes="transpose(unpack(B, {type}))",
    scales="transpose(weight_scale)",
    zeros="unpack(transpose(weight_zero_point), {type})",
    bits=(4, 8),
)

FP8 = Format(
    {"weight": Stored(_E4M3, "n k", "codes"), "weight_scale_inv": Stored(FLOATS, "n/128 k/128", "scales")},
    codes="transpose(B)",
    scales="transpose(weight_scale_inv)",  # for each 128 columns
    bits=(8,),
    group_size=128,
)

_MXFP4 = Format(
    {"blocks": Stored(_BYTES, "n k/32 16", "codes"), "scales": Stored(_BYTES, "n k/32", "scales")},
    helper="""def joined(x):
    return reshape(x, ({rows}, -1))""",
    codes="transpose(joined(unpack(B, e2m1)))",
    scales="transpose(unpack(scales, e8m0))",
    group_size=32,
)


def _nvfp4(codes: str, global_scale: str, factor: str, input_scale: str) -> Format:
    return Format(
        {
            codes: Stored(_BYTES, "n k/2", "codes"),
            "weight_scale": Stored(_E4M3, "n k/16", "scales"),
            global_scale: Stored(FLOATS, "n", "factor"),
        },
        codes="transpose(unpack(B, e2m1))",
        scales="transpose(weight_scale)",
        factor=factor,
        group_size=16,
        ignored=(input_scale,),  # activations are not quantised
    )


# Where libraries differ, the name of the first tensor tells them apart.
FORMATS = {
    "gptq": (_GPTQ,),
    "gptq_v2": (_GPTQ_V2,),
    "awq": (_AWQ,),
    "compressed-tensors": (_COMPRESSED_TENSORS,),
    "fp8": (FP8,),
    "mxfp4": (_MXFP4,),
    "nvfp4": (
        _nvfp4("weight", "weight_scale_2", "weight_scale_2", "input_scale"),
        _nvfp4("weight_packed", "weight_global_scale", "1 / weight_global_scale", "input_global_scale"),
    ),
}
