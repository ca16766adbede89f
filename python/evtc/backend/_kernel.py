"""The operator evtc::fused, which stands for a product and its epilogue in Inductor's graphs, and its compilation.

Its first argument describes the kernel in full, so a graph from Inductor's cache needs nothing else.
"""

import concurrent.futures
import functools
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .. import _core
from .._arrays import HOST, View
from .._call import element_type_of
from .._operation import Operation, conv, gemm
from .._options import fields
from .._pytorch.inductor import shorten_fallback_log
from .._pytorch.tensors import dtype_name
from ._shapes import Axes, Shape, example, examples, strides_in_order

_OPEN_SHAPES = {"dgrad": "input_shape", "wgrad": "filter_shape"}
_ADDRESS_STEP = 1 << 44  # between made-up tensors, which must not seem to overlap


class Output(NamedTuple):
    name: str
    dtype: str
    order: Axes  # in memory, from the outermost axis


class Kernel(NamedTuple):
    program: str
    options: dict[str, Any]
    inputs: list[str]  # after A and B
    outputs: list[Output]
    stored: tuple[str, ...] = ()  # the outputs that are written in part

    def text(self) -> str:
        return json.dumps(self)


@functools.lru_cache(maxsize=1024)
def _read(text: str) -> tuple[Kernel, Operation]:
    program, options, inputs, outputs, stored = json.loads(text)
    kernel = Kernel(program, options, inputs, [Output(*output) for output in outputs], tuple(stored))
    return kernel, (conv if "kind" in options else gemm)(program, **options)


def _layouts(kernel: Kernel, sizes: Shape) -> Iterator[tuple[Shape, Shape, torch.dtype]]:
    """`sizes` holds the outputs' shapes, and last that of accum."""
    for output in kernel.outputs:
        shape, sizes = sizes[: len(output.order)], sizes[len(output.order) :]
        yield shape, strides_in_order(shape, output.order), getattr(torch, output.dtype)


@functools.lru_cache(maxsize=4096)
def _prepared(text: str, sizes: Shape) -> tuple[Operation, list[str], dict[str, tuple[Shape, Shape, torch.dtype]]]:
    kernel, operation = _read(text)
    if kernel.options.get("kind") in _OPEN_SHAPES:
        accum = sizes[sum(len(output.order) for output in kernel.outputs) :]
        operation = operation._with({_OPEN_SHAPES[kernel.options["kind"]]: accum})
    names = [output.name for output in kernel.outputs]
    return operation, ["A", "B", *kernel.inputs, *kernel.stored], dict(zip(names, _layouts(kernel, sizes), strict=True))


def allows_tf32(is_convolution: bool) -> bool:
    """What PyTorch's settings and NVIDIA's variable allow on a GPU just now."""
    backends = torch.backends
    setting = backends.cudnn.conv if is_convolution and backends.cudnn.enabled else backends.cuda.matmul
    return setting.fp32_precision == "tf32" and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"


def _launch(text: str, inputs: list[torch.Tensor], sizes: list[int], outputs: list[torch.Tensor]) -> None:
    if _compiling and text in _compiling:
        concurrent.futures.wait(_compiling.pop(text, ()))  # a failure will come again, from the call
    operation, names, layouts = _prepared(text, tuple(sizes))
    if operation._options.get("dtype") == "tf32" and not allows_tf32("kind" in operation._options):
        operation = operation._with({"dtype": "f32"})  # no guard of Dynamo's covers cuDNN's setting
    if inputs[0].is_cpu:  # weights that are mapped from a file can start at any byte
        inputs = [each.clone() if each.data_ptr() % each.element_size() else each for each in inputs]
    named = dict(zip(names[2:], [*inputs[2:], *outputs[len(layouts) :]], strict=True))
    operation._run(inputs[0], inputs[1], named, dict(zip(layouts, outputs, strict=False)))


def _run(text: str, inputs: list[torch.Tensor], sizes: list[int]) -> list[torch.Tensor]:
    device, layouts = inputs[0].device, _prepared(text, tuple(sizes))[2].values()
    outputs = [torch.empty_strided(shape, strides, dtype=dtype, device=device) for shape, strides, dtype in layouts]
    _launch(text, inputs, sizes, outputs)
    return outputs


def _run_into(text: str, inputs: list[torch.Tensor], sizes: list[int], targets: list[torch.Tensor]) -> None:
    """The first targets have the memory of the outputs, in any shape. The stored outputs follow."""
    layouts = _prepared(text, tuple(sizes))[2].values()
    outputs = [each.as_strided(shape, strides) for each, (shape, strides, _) in zip(targets, layouts, strict=False)]
    _launch(text, inputs, sizes, [*outputs, *targets[len(outputs) :]])


def _infer(text: str, inputs: list[torch.Tensor], sizes: Sequence[Any]) -> list[torch.Tensor]:
    layouts = _layouts(_read(text)[0], tuple(sizes))
    return [inputs[0].new_empty_strided(shape, strides, dtype=dtype) for shape, strides, dtype in layouts]


# With any strides allowed, Inductor passes views as they are, as it does to cuBLAS.
_SCHEMA = "(str kernel, Tensor[] inputs, SymInt[] sizes) -> Tensor[]"
torch.library.define("evtc::fused", _SCHEMA, tags=(torch.Tag.flexible_layout,))
torch.library.impl("evtc::fused", ("cpu", "cuda"), _run)
torch.library.register_fake("evtc::fused", _infer)

_SCHEMA_IN_PLACE = "(str kernel, Tensor[] inputs, SymInt[] sizes, Tensor(a!)[] targets) -> ()"
torch.library.define("evtc::fused_into", _SCHEMA_IN_PLACE, tags=(torch.Tag.flexible_layout,))
torch.library.impl("evtc::fused_into", ("cpu", "cuda"), _run_into)
torch.library.register_fake("evtc::fused_into", lambda *arguments: None)
shorten_fallback_log()


def _view(name: str, tensor: torch.Tensor, place: int, gpu: int) -> View:
    address = (place + 1) * _ADDRESS_STEP + (example(tensor.storage_offset()) or 0) * tensor.element_size()
    element_type = element_type_of(name, dtype_name(tensor))
    return View(name, address, gpu, element_type, examples(tensor.shape), examples(tensor.stride()))


def plan(text: str, tensors: list[torch.Tensor], sizes: Shape, arch: str | None) -> "_core.Plan":
    """What a call would run on a GPU, from fake inputs and outputs. Raises evtc.Error if evtc would refuse them."""
    operation, names, layouts = _prepared(text, examples(sizes))
    gpu = tensors[0].device.index if tensors[0].is_cuda and torch.cuda.is_available() else HOST
    stored = _read(text)[0].stored
    named = zip([*names[: len(names) - len(stored)], *layouts, *stored], tensors, strict=True)
    views = tuple(_view(name, tensor, place, max(gpu, 0)) for place, (name, tensor) in enumerate(named))
    options = operation._with({"arch": arch})._options
    return _core.plan(operation._program.handle, views, fields(options, views[0].shape, views[1].shape), gpu)


def launches(plan: "_core.Plan") -> int:
    return _core.work(plan)[1]


_compiling: dict[str, list[concurrent.futures.Future[str]]] = {}


def compile_ahead(plans: list[tuple[str, "_core.Plan"]]) -> None:
    """Fills evtc's cache from other threads, while Inductor compiles the rest of the graph."""
    pool = concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0)), thread_name_prefix="evtc")
    jobs: dict[str, concurrent.futures.Future[str]] = {}
    for text, each in plans:
        source = _core.source(each)
        if source not in jobs:
            jobs[source] = pool.submit(_core.explain, each)  # which compiles, to count registers
        _compiling.setdefault(text, []).append(jobs[source])
    pool.shutdown(wait=False)
