"""Estimates of time, which choose an epilogue and decide whether it beats Inductor with cuBLAS and cuDNN.

The rates are an H100's, and the ratios follow docs/results.md. Only differences between estimates matter.
On any other GPU they only pick the candidates that _timing.py then times.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch.fx import Node

from .. import _core
from ._graph import (
    arguments_of,
    base_of,
    bytes_of,
    is_generated,
    memory_order,
    name_of,
    readers_of,
    shape_of,
    tensor_of,
)
from ._kernel import launches
from ._layout import ALIGNMENT, Layouts, has_unaligned_lines
from ._lookups import LOOKUPS, Lookup, lookup_of
from ._products import Product
from ._region import Epilogue, Region
from ._rewrite import Call
from ._shapes import count, long_axes

# All in one microsecond.
_BYTES = 2.7e6
_MULTIPLICATIONS = {"fp8": 7e8, "half": 3.6e8, "tf32": 1.8e8, "f32": 2.5e7}
_INSTRUCTIONS = 1.2e7  # of an epilogue, which runs beside the next tile's mainloop
_INSTRUCTIONS_THAT_DELAY = 7e7  # so many hold that mainloop up for a microsecond
# By a cluster that needs two values after its exchange, as a norm's gradient does: it spills.
_ELEMENTS_HELD_TWICE = 1e5

_LAUNCH_US = 2.0
# The host's time, where there is no CUDA graph, for a call of evtc, of the library, and for each further kernel.
_HOST_US = {"evtc": 28.0, "library": 20.0, "library's gemv": 13.0, "evtc's kernel": 13.0, "Inductor's kernel": 12.0}
_LEAST_GAIN_US = 0.5
_INSTRUCTIONS_OF_A_STORE = 3
_BYTES_LOADED_BY_TMA = 8  # for each element; more are loaded one by one
_WIDEST_ROW_READ_ONCE = 16384  # by a kernel of Inductor's that reduces a row and then uses it again
_TILE_COLUMNS, _EPILOGUE_COLUMNS = 64, 32

# Times of a bare product, as multiples of what its arithmetic or its traffic takes: the library's, and evtc's.
_USUAL = (1.0, 1.03)
_UNALIGNED = (1.0, 1.15)  # the library's once Inductor has padded its operands
_LIBRARY_UNPADDED = 5.0  # times the arithmetic
_STEM = (3.3, 1.6)
_GROUPS_OF_ROWS, _GROUPS_ALONG_K = (1.12, 1.03), (1.5, 1.36)
_FULL_PRECISION_ARITHMETIC = 0.45  # on tensor cores, where the library uses none
# Not measured beside the libraries, so only a large saving counts.
_TF32 = (1.0, 1.2)
_BLOCK_SCALES = (1.0, 1.2)
_FAST_ACCUMULATION = (0.8, 1.03)  # which evtc does not have
_ELEMENTWISE_LOADS = (1.0, 5.0)
# By mainloop, for convolutions of few channels. Nine in ten random ones gain at least this much.
_FEW_CHANNELS = {"halo": (1.75, 1.15), "stencil": (1.0, 1.4)}
# Up to 5x5, with aligned channels. The library has kernels as fast as evtc's, but not in bf16.
_SMALL_DEPTHWISE = {"halo": (1.0, 1.15), "stencil": (1.0, 1.2)}
_SMALL_DEPTHWISE_IN_BF16 = {mainloop: (1.7, ours) for mainloop, (_, ours) in _SMALL_DEPTHWISE.items()}
_FEW_TF32_CHANNELS = {**_FEW_CHANNELS, "halo": _FEW_CHANNELS["stencil"]}  # not timed beside the library's tf32
_MMA_SYNC_HANDICAP = 1.4
_LARGEST_SHARE_IN_CLUSTERS = 120 / 132  # of the multiprocessors, for clusters of more than two blocks
# Where the plan spares a copy by taking mma.sync: its arithmetic over the library's, and its traffic over a copy's.
_IN_PLACE_ARITHMETIC = {"fp8": 5.0, "half": 2.6, "tf32": 2.6, "f32": 1.25}
_IN_PLACE_TRAFFIC, _UNALIGNED_TRAFFIC = 1.15, 1.8


@dataclass(frozen=True)
class Estimate:
    """Microseconds for a product and all of its region."""

    fused: float
    unfused: float

    @property
    def wins(self) -> bool:
        return self.fused + _LEAST_GAIN_US < self.unfused


@dataclass(frozen=True)
class Work:
    """Of kernels that only move memory."""

    bytes: float = 0
    kernels: int = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(self.bytes + other.bytes, self.kernels + other.kernels)

    @property
    def microseconds(self) -> float:
        return self.bytes / _BYTES + _LAUNCH_US * self.kernels


def has_known_rates(device: torch.device) -> bool:
    properties = torch.cuda.get_device_properties(device)
    return "H100" in properties.name and properties.multi_processor_count == 132


def padding_for(call: Call) -> Work:
    """What Inductor computes, it pads as it stores it."""
    copied = [node for node in call.padded if not is_generated(base_of(node))]
    return Work(2 * sum(map(bytes_of, copied)), len(copied))


def _in_whole_tiles(extent: int, tile: int = _TILE_COLUMNS) -> float:
    """The work that is done, over the work that is wanted."""
    return (extent + -extent % tile) / extent


def _in_ragged_tiles(product: Product, tile_rows: int, tile_depth: int) -> float:
    """The same for groups, each of which leaves half a tile empty on average, in PyTorch's kernel too."""
    if not product.offsets:
        return 1
    divides_rows = len(product.shape) == 2
    extent, tile = (product.shape[0], tile_rows) if divides_rows else (shape_of(product.a)[-1], tile_depth)
    return 1 + min(count(shape_of(product.offsets)) / count([extent]), 1) * tile / 2


def _slowdowns(product: Product, precision: str) -> tuple[float, float]:
    usual = _TF32 if precision == "tf32" else _USUAL
    if product.block_scales:
        return _BLOCK_SCALES
    if precision == "fp8" and arguments_of(product.node)["use_fast_accum"]:
        return _FAST_ACCUMULATION
    if product.offsets:
        return _GROUPS_OF_ROWS if len(product.shape) == 2 else _GROUPS_ALONG_K
    if product.kind == "gemm":
        is_unaligned = any(map(has_unaligned_lines, [*product.operands.values(), *product.members]))
        return _UNALIGNED if is_unaligned and precision == "half" else usual
    groups, size = product.options["groups"], tensor_of(product.a).element_size()
    channels, columns = count(shape_of(product.a)[1:2]) // groups, count(product.shape[-1:])
    if product.kind == "wgrad" and precision != "half":
        return _ELEMENTWISE_LOADS
    if groups > 1:  # each takes a whole tile, and the narrow ones take mma.sync too
        columns //= 1 if product.kind == "wgrad" else groups
        handicap = _MMA_SYNC_HANDICAP if channels * size % 128 else 1
        return usual[0], usual[1] * handicap * max(1, _TILE_COLUMNS / columns)
    if min(channels, columns) * size >= ALIGNMENT:
        has_ragged_taps = channels * size % 128 and count(shape_of(product.b)[2:]) > 1 and product.kind != "wgrad"
        handicap = _MMA_SYNC_HANDICAP * _in_whole_tiles(channels) * _in_whole_tiles(columns) if has_ragged_taps else 1
        return usual[0], usual[1] * handicap
    is_stem = product.kind == "fprop" and precision == "half" and columns * size >= ALIGNMENT
    return _STEM if is_stem else _ELEMENTWISE_LOADS


def _slowdowns_by_mainloop(product: Product, precision: str) -> dict[str, tuple[float, float]]:
    """For a convolution whose groups are so narrow that its plan may have a mainloop for few channels."""
    if product.kind == "gemm":
        return {}
    narrowest = min(count(shape_of(node)[1:2]) for node in (product.a, product.b, product.node))
    if narrowest >= _TILE_COLUMNS * product.options["groups"]:
        return {}
    if precision == "tf32":
        return _FEW_TF32_CHANNELS
    taps = count(product.shape[1:-1] if product.kind == "wgrad" else shape_of(product.b)[2:])
    is_depthwise = count(shape_of(product.a)[1:2]) == product.options["groups"]
    if taps > (25 if is_depthwise else 1):
        return _FEW_CHANNELS
    if precision != "half" or taps == 1 or 2 * product.options["groups"] % ALIGNMENT:
        return _FEW_CHANNELS | {"halo": _SMALL_DEPTHWISE["halo"]}
    return _SMALL_DEPTHWISE_IN_BF16 if tensor_of(product.a).dtype == torch.bfloat16 else _SMALL_DEPTHWISE


def _reordering_for(product: Product) -> Work:
    """PyTorch runs grouped convolutions on tensors as they lie. For evtc, Inductor copies them to channels last."""
    if product.kind == "gemm" or product.options["groups"] == 1:
        return Work()
    images = (product.a, product.b) if product.kind == "wgrad" else (product.a,)
    copied = [node for node in images if memory_order(node)[-1] != 1 and not is_generated(base_of(node))]
    return Work(2 * sum(map(bytes_of, copied)), len(copied))


def _scaling_for(product: Product) -> Work:
    scaled = [min(bytes_of(part.a), bytes_of(part.b)) for part in product.parts if part.alpha != 1]
    return Work(2 * sum(scaled), len(scaled))


def _lookups(nodes: Iterable[Node]) -> list[Lookup]:
    return list(filter(None, map(lookup_of, nodes)))


class Model:
    def __init__(self, region: Region, layouts: Layouts) -> None:
        product = region.product
        self._region, self._whole = region, region.epilogue(region.results())
        self._layouts = layouts
        self._scattered: dict[Node, bool] = {}
        self._elements, self._waste = count(product.shape), _in_whole_tiles(count(product.shape[-1:]))
        precision = {1: "fp8", 2: "half", 4: product.options.get("dtype", "f32")}[tensor_of(product.a).element_size()]
        self._beforehand = _reordering_for(product) + _scaling_for(product)
        self._slowdowns = _slowdowns(product, precision)
        self._by_mainloop = _slowdowns_by_mainloop(product, precision)
        self._best_slowdowns = min([self._slowdowns, *self._by_mainloop.values()], key=lambda each: each[1] - each[0])
        self._arithmetic = product.multiplications / _MULTIPLICATIONS[precision]
        self._our_arithmetic = self._arithmetic * (_FULL_PRECISION_ARITHMETIC if precision == "f32" else 1)
        self._operand_bytes = sum(map(bytes_of, product.operands.values()))
        self._result_bytes = sum(bytes_of(start.node) for start in product.starts)
        self._product_bytes = self._operand_bytes + self._result_bytes
        is_odd = precision == "half" and any(map(has_unaligned_lines, product.operands.values()))
        self._in_place = max(
            self._arithmetic * _IN_PLACE_ARITHMETIC[precision] * self._waste,
            self._product_bytes / _BYTES * (_UNALIGNED_TRAFFIC if is_odd else _IN_PLACE_TRAFFIC),
        )
        self.without_evtc = self.rest(region.epilogue(()))
        if product.is_gathered:
            self.without_evtc += Work(2 * bytes_of(product.a), 1)
        if product.joined_along == "k":  # at the least, some kernel reads the other terms
            self.without_evtc += Work(sum(map(bytes_of, filter(None, [*product.members[1:], product.addend]))))

    def estimate(self, epilogue: Epilogue, call: Call | None = None) -> Estimate:
        """Before there is a call, with the least that its plan could do."""
        traffic = self._operand_bytes + self._traffic(epilogue)
        has_cluster = any(step.needs_cluster for step in epilogue.steps.values())
        spans = [step.reduces for step in epilogue.steps.values()]
        others = Work(0, spans.count("rows") + (0 if has_cluster else spans.count("columns")))
        arithmetic, for_element, (library, ours) = self._our_arithmetic, epilogue.instructions, self._best_slowdowns
        ragged, share = 1.0, _LARGEST_SHARE_IN_CLUSTERS if has_cluster else 1.0
        if call:
            _, kernels, moved, outside, mainloop, planned, rows, depth, share = _core.work(call.plan)
            ragged = _in_ragged_tiles(self._region.product, rows, depth)
            for_element, (library, ours) = (
                max(for_element, planned),
                self._by_mainloop.get(mainloop or "", self._slowdowns),
            )
            moved -= sum(bytes_of(each.table) - self._bytes_loaded(each.table) for each in _lookups(epilogue.inlined))
            traffic, others = max(traffic, moved - outside), Work(outside, kernels - 1) + padding_for(call)
            if mainloop == "mma.sync":
                arithmetic = self._in_place
        instructions = self._elements * (for_element + _INSTRUCTIONS_OF_A_STORE * len(epilogue.stored))
        instructions *= _in_whole_tiles(count(self._region.product.shape[-1:]), _EPILOGUE_COLUMNS)
        instructions *= ragged if len(self._region.product.shape) == 2 else 1
        arithmetic, instructions = arithmetic * ragged / share, instructions / share
        fused = max(arithmetic, traffic / _BYTES, instructions / _INSTRUCTIONS)
        fused += instructions / _INSTRUCTIONS_THAT_DELAY + self._bare(self._our_arithmetic * ragged) * (ours - 1)
        fused += self._elements / _ELEMENTS_HELD_TWICE if has_cluster and epilogue.values_held > 1 else 0
        fused += (others + self.rest(epilogue) + self._beforehand).microseconds
        pieces = self._region.product.pieces
        unfused = sum(self._in_the_library(piece, library, ragged) for piece in pieces) + _LAUNCH_US * (len(pieces) - 1)
        return Estimate(fused, unfused + self.without_evtc.microseconds)

    def with_the_host(self, on_the_gpu: Estimate, epilogue: Epilogue, call: Call) -> Estimate:
        """Short kernels wait for the Python that issues them."""
        if torch._inductor.config.triton.cudagraphs:
            return on_the_gpu
        ours = _HOST_US["evtc"] + _HOST_US["evtc's kernel"] * (launches(call.plan) - 1)
        ours += _HOST_US["Inductor's kernel"] * (self.rest(epilogue) + padding_for(call) + self._beforehand).kernels
        product = self._region.product
        is_gemv = product.kind == "gemm" and tensor_of(product.a).dtype == torch.float32
        is_gemv &= count(product.shape[-2:-1]) == 1 or count(product.shape[-1:]) == 1
        theirs = _HOST_US["library's gemv" if is_gemv else "library"] * len(product.pieces)
        theirs += _HOST_US["Inductor's kernel"] * self.without_evtc.kernels
        return Estimate(max(on_the_gpu.fused, ours), max(on_the_gpu.unfused, theirs))

    def _in_the_library(self, product: Product, slowdown: float, ragged: float) -> float:
        arithmetic = self._arithmetic * ragged * product.multiplications / self._region.product.multiplications
        bare = max(arithmetic, sum(map(bytes_of, (product.a, product.b, product.node))) / _BYTES) * slowdown
        if product.kind != "gemm" or tensor_of(product.a).dtype == torch.float32:
            return bare
        padded = [node for node in (product.a, product.b) if has_unaligned_lines(node)]
        if has_unaligned_lines(product.node):
            padded += [product.b] * (product.b not in padded) + [product.node] * (not self.without_evtc.kernels)
        copies = Work(2 * sum(map(bytes_of, padded)), bool(padded))
        return min(bare + copies.microseconds, max(bare, _LIBRARY_UNPADDED * arithmetic))

    def _bare(self, arithmetic: float) -> float:
        return max(arithmetic, self._product_bytes / _BYTES)

    def candidates(self) -> list[Epilogue]:
        """The best epilogue. If its plan may disappoint, the best whose plan cannot follows it."""
        best = self._best(lambda each: each.fits)
        return [best, self._best(lambda each: each.fits and not each.is_doubtful)] if best.is_doubtful else [best]

    def _best(self, is_allowed: Callable[[Epilogue], bool]) -> Epilogue:
        """Grows an epilogue for as long as some step, with all that it needs, saves time."""
        region = self._region
        best = region.epilogue(())
        while True:
            missing = [node for node in region.results() if node not in best.steps]
            larger = [region.epilogue([*best.steps, node]) for node in missing] + [self._whole]
            choice = min([best, *filter(is_allowed, larger)], key=lambda each: self.estimate(each).fused)
            if choice is best:
                return best
            best = choice

    def _traffic(self, epilogue: Epilogue) -> float:
        """In bytes, with those that travel element by element counted twice."""
        loads = sum(self._bytes_loaded(node) for node in epilogue.loaded)
        unaligned = sum(bytes_of(node) for node in epilogue.loaded if has_unaligned_lines(node))
        stores = sum(bytes_of(node) * (2 if self._is_scattered(epilogue, node) else 1) for node in epilogue.stored)
        # What Inductor would have computed on the fly, it must now store for the epilogue to load.
        bases = {base_of(node) for node in epilogue.loaded}
        forced = sum(bytes_of(node) for node in bases if is_generated(node) and not self._is_in_memory(node))
        looked_up = (node for node in bases if name_of(node) in LOOKUPS and not self._is_in_memory(node))
        forced += 2 * sum(map(bytes_of, looked_up))
        return loads + max(0, loads - _BYTES_LOADED_BY_TMA * self._elements) + unaligned + stores + forced

    def _bytes_loaded(self, node: Node) -> int:
        """Of a table, no more rows are read than accum has."""
        return min(bytes_of(node), bytes_of(base_of(node)), self._elements * int(tensor_of(node).element_size()))

    def _is_in_memory(self, node: Node) -> bool:
        """One that is shared by kernels far apart, as a residual is, is stored in any case."""
        is_local = all(reader in self._region.steps or reader in self._whole.inlined for reader in readers_of(node))
        return self._region.needs_memory(node) or (not is_local and tensor_of(node).element_size() <= 2)

    def _is_scattered(self, epilogue: Epilogue, node: Node) -> bool:
        if node not in self._scattered:
            value = epilogue.steps[node].value
            order = self._layouts.output_order(self._region.product, node, value)
            self._scattered[node] = [axis for axis in order if axis in long_axes(value.shape)][-1:] != [value.columns]
        return self._scattered[node]

    def rest(self, epilogue: Epilogue) -> Work:
        """What Inductor's kernels do for the part of the region that the epilogue leaves."""
        region, whole = self._region, self._whole
        rest = {node for node in (*region.results(), *whole.inlined) if node not in epilogue.steps} - epilogue.inlined

        def is_read(node: Node) -> bool:
            readers = (reader for reader in readers_of(node) if region.is_inlined_by(reader))
            return any(name_of(reader) != "gather" and not self._is_taken(reader, epilogue) for reader in readers)

        sources = {*epilogue.stored, *map(base_of, whole.loaded)}
        written = [node for node in rest if region.needs_memory(node)]
        traffic = sum(map(bytes_of, filter(is_read, sources))) + sum(map(bytes_of, written))
        traffic += sum(self._bytes_loaded(each.table) for each in _lookups(rest))
        # A sum over rows is a pass of its own, as is one over a row too wide to keep.
        spans = {region.steps[node].reduces for node in rest if node in region.steps and name_of(node) != "gather"}
        is_wide = count(region.product.shape[-1:]) > _WIDEST_ROW_READ_ONCE
        passes = ("rows" in spans) + ("columns" in spans and is_wide)
        # So, in effect, is a sum over some of the rows, as of each image's pixels, in a kernel that also stores them.
        passes += any(
            name_of(reader) in ("sum", "mean") for node in written for reader in region.stops.keys() & readers_of(node)
        )
        traffic += passes * self._result_bytes
        return Work(traffic, bool(written) + passes)

    def _is_taken(self, reader: Node, epilogue: Epilogue) -> bool:
        if name_of(reader) == "convert_element_type" and reader in epilogue.steps and reader not in epilogue.stored:
            return all(self._is_taken(user, epilogue) for user in readers_of(reader))
        return reader in epilogue.steps or reader in epilogue.inlined
