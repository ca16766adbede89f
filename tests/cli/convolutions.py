"""Convolution and its gradients in NumPy, tap by tap, and the command line of each problem."""

import itertools
from dataclasses import dataclass

import numpy as np
from harness import integers

KINDS = ("fprop", "dgrad", "wgrad")
MODES = ("correlation", "convolution")
ROLES = {"fprop": "xwy", "dgrad": "ywx", "wgrad": "yxw"}  # of A, B and accum


@dataclass(frozen=True)
class Conv:
    """A setting is one value, or a tuple with one for each axis. A padding is a number or a pair."""

    input: tuple
    filter: tuple
    pad: tuple | int = 0
    stride: tuple | int = 1
    dilation: tuple | int = 1
    groups: int = 1
    mode: str = "correlation"

    def by_axis(self, setting):
        return setting if isinstance(setting, tuple) else (setting,) * (len(self.input) - 2)

    @property
    def pads(self):
        return [pad if isinstance(pad, tuple) else (pad, pad) for pad in self.by_axis(self.pad)]

    @property
    def shapes(self):
        spans = (np.array(self.filter[1:-1]) - 1) * self.by_axis(self.dilation) + 1
        pixels = (self.input[1:-1] + np.sum(self.pads, axis=1) - spans) // self.by_axis(self.stride) + 1
        return {"x": self.input, "w": self.filter, "y": (self.input[0], *map(int, pixels), self.filter[0])}

    def accum_shape(self, kind):
        return self.shapes[ROLES[kind][2]]

    def options(self, kind):
        def joined(values, sign):
            return sign.join(map(str, values))

        return (
            f"--conv {kind} --input {joined(self.input, 'x')} --filter {joined(self.filter, 'x')}"
            f" --pad {joined((joined(pair, ':') for pair in self.pads), ',')}"
            f" --stride {joined(self.by_axis(self.stride), ',')} --dilation {joined(self.by_axis(self.dilation), ',')}"
            f" --groups {self.groups} --mode {self.mode}"
        )

    def operands(self, kind, dtype=np.float16, limit=2):
        """Small integers, whose sums are exact in any order."""
        a, b = (self.shapes[role] for role in ROLES[kind][:2])
        return {"A": integers(a, dtype, limit, seed=1), "B": integers(b, dtype, limit, seed=2)}

    def meetings(self):
        """For each tap and group: the indices of what meets there in the padded x, in w and in y."""
        filters, channels, taps = self.filter[0] // self.groups, self.filter[-1], self.filter[1:-1]
        for tap, group in itertools.product(np.ndindex(taps), range(self.groups)):
            axes = zip(tap, self.by_axis(self.dilation), self.by_axis(self.stride), self.shapes["y"][1:-1], strict=True)
            window = [slice(at * gap, at * gap + (count - 1) * step + 1, step) for at, gap, step, count in axes]
            element = np.array(taps) - 1 - tap if self.mode == "convolution" else tap
            ks, cs = slice(group * filters, (group + 1) * filters), slice(group * channels, (group + 1) * channels)
            yield (slice(None), *window, cs), (ks, *element), (..., ks)

    def accum(self, kind, inputs):
        tensors = dict(zip(ROLES[kind], (inputs["A"], inputs["B"], np.zeros(self.accum_shape(kind))), strict=True))
        x, w, y = (np.float64(tensors[role]) for role in "xwy")
        x = np.pad(x, [(0, 0), *self.pads, (0, 0)])
        for in_x, in_w, in_y in self.meetings():
            if kind == "fprop":
                y[in_y] += x[in_x] @ w[in_w].T
            elif kind == "dgrad":
                x[in_x] += y[in_y] @ w[in_w]
            else:
                w[in_w] += np.tensordot(y[in_y], x[in_x], [range(y.ndim - 1)] * 2)
        inside = [slice(before, before + count) for (before, _), count in zip(self.pads, self.input[1:-1], strict=True)]
        return {"fprop": y, "dgrad": x[(slice(None), *inside)], "wgrad": w}[kind]


PROBLEMS = {
    "same": Conv((2, 7, 9, 64), (40, 3, 3, 64), pad=1),
    "pointwise": Conv((3, 10, 11, 72), (136, 1, 1, 72)),
    "strided": Conv((2, 12, 9, 64), (64, 3, 2, 64), pad=((2, 0), (0, 1)), stride=(2, 3)),
    "skipping": Conv((1, 11, 14, 16), (24, 1, 2, 16), stride=(3, 4)),
    "dilated": Conv((2, 13, 12, 32), (16, 3, 3, 32), pad=(1, 3), stride=(2, 1), dilation=(2, 3)),
    "overpadded": Conv((1, 2, 3, 8), (8, 2, 2, 8), pad=((4, 3), (0, 5)), stride=(1, 2)),
    "stem": Conv((2, 20, 22, 3), (32, 7, 7, 3), pad=3, stride=2),
    "odd": Conv((1, 6, 5, 5), (7, 2, 3, 5), pad=1, stride=(1, 2)),
    "grouped": Conv((2, 6, 7, 128), (48, 3, 3, 64), pad=1, stride=(2, 1), groups=2),
    "odd-groups": Conv((1, 6, 7, 15), (6, 2, 3, 5), pad=1, dilation=(2, 1), groups=3),
    "depthwise": Conv((2, 8, 7, 24), (48, 3, 3, 1), pad=1, stride=2, groups=24),
    "line": Conv((3, 50, 40), (24, 5, 40), pad=((4, 0),), stride=2, dilation=2),
    "volume": Conv((2, 5, 6, 7, 32), (24, 2, 3, 2, 32), ((1, 0), 1, (0, 2)), (2, 1, 3), (1, 2, 1)),
    "grouped-volume": Conv((1, 4, 4, 5, 12), (8, 3, 1, 2, 3), pad=1, stride=(1, 2, 1), groups=4),
    "many-tiles": Conv((8, 37, 35, 64), (136, 3, 3, 64), pad=1, stride=(1, 2)),
}
