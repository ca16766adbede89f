"""Times a call beside the library's product, on a GPU whose rates are not known, and remembers both times."""

import contextlib
import hashlib
import json
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._inductor.codecache import write_atomic
from torch._inductor.runtime.runtime_utils import cache_dir
from torch.fx import Node, map_arg
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map

from .. import _core
from ._cost import Estimate, Work
from ._graph import name_of, operator_of, tensor_of
from ._products import Product
from ._rewrite import Call
from ._shapes import example, examples

_ROUNDS, _CALLS_IN_A_ROUND = 5, 4
_HEAD_START_CYCLES = 2_000_000  # for which the GPU waits, so that it never waits for the host in a round


def _described(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return [str(value.dtype), examples(value.shape), examples(value.stride()), example(value.storage_offset())]
    return example(value) if isinstance(value, torch.SymInt) else value


def _fake_arguments(node: Node) -> Any:
    return map_arg((node.args, node.kwargs), lambda operand: operand.meta["val"])


def _made_up(fake: Any, generator: torch.Generator) -> Any:
    """Tensor cores draw less power on zeros, and so run faster."""
    if not isinstance(fake, torch.Tensor):
        return _described(fake)
    _, shape, strides, offset = _described(fake)
    length = offset + 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    memory = torch.zeros(length, dtype=fake.dtype, device=fake.device)
    if fake.is_floating_point():
        memory.normal_(generator=generator)
    return memory.as_strided(shape, strides, offset)


def _runner(node: Node, generator: torch.Generator, product: Product | None = None) -> Callable[[], object]:
    arguments, keywords = tree_map(lambda fake: _made_up(fake, generator), _fake_arguments(node))
    if product and product.kind != "gemm":  # Inductor, too, would choose channels last
        arguments = [_in_order(each, product) for each in arguments]
    if product and name_of(node) == "convolution_backward":
        arguments[-1] = [place == product.node.args[1] for place in range(3)]
    return lambda: node.target(*arguments, **keywords)


def _in_order(argument: Any, product: Product) -> Any:
    if not isinstance(argument, torch.Tensor) or argument.dim() != len(product.axes):
        return argument
    return torch.ops.evtc.in_order(argument, product.axes)


def _followed_by(first: Callable[[], object], work: Work, device: torch.device) -> Callable[[], object]:
    """Copies stand for Inductor's kernels. Those are no faster, so a saving is never overestimated."""
    kernels = max(work.kernels, int(work.bytes > 0))
    source, target = (torch.empty(int(work.bytes / 8 / max(kernels, 1)) + 1, device=device) for _ in range(2))
    return lambda: [first(), *(torch.neg(source, out=target) for _ in range(kernels))]


def _microseconds(run: Callable[[], object]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(_HEAD_START_CYCLES)
    start.record()
    for _ in range(_CALLS_IN_A_ROUND):
        run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1000 / _CALLS_IN_A_ROUND


def _measure(product: Product, call: Call, works: tuple[Work, Work]) -> list[float]:
    device = tensor_of(product.node).device
    with _disable_current_modes(), torch.no_grad(), torch.autocast("cuda", enabled=False), torch.cuda.device(device):
        generator = torch.Generator(device)  # the user's must not advance
        firsts = _runner(call.node, generator), _runner(operator_of(product.node), generator, product)
        runs = [_followed_by(first, work, device) for first, work in zip(firsts, works, strict=True)]
        rounds = [list(map(_microseconds, runs)) for _ in range(1 + _ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def timed(product: Product, call: Call, after_the_call: Work, after_the_library: Work) -> Estimate:
    gpu = torch.cuda.get_device_properties(tensor_of(product.node).device)
    arguments = tree_map(_described, [_fake_arguments(node) for node in (call.node, operator_of(product.node))])
    works = (after_the_call, after_the_library)
    key = repr([gpu.name, gpu.multi_processor_count, torch.__version__, _core.version(), arguments, works])
    path = Path(cache_dir(), "evtc", hashlib.sha256(key.encode()).hexdigest() + ".json")
    with contextlib.suppress(OSError, ValueError, TypeError):
        return Estimate(*map(float, json.loads(path.read_text())))
    times = _measure(product, call, works)
    write_atomic(str(path), json.dumps(times), make_dirs=True)
    return Estimate(*times)
