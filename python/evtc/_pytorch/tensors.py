"""PyTorch's tensors, streams and allocator."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.autograd import forward_ad

from .. import _core
from .._arrays import HOST, STAGED_ALIGNMENT, Library, Memory, Shape, Staged, WorkspaceAllocator, aligning_skew
from .._error import Error


def needs_gradient(inputs: Mapping[str, object], out: Mapping[str, object]) -> bool:
    """Whether autograd must record the call. Refuses one that it should but cannot."""
    wanted = None
    for name, value in [*inputs.items(), *out.items()]:
        if not isinstance(value, torch.Tensor):
            continue
        if forward_ad._current_level >= 0 and forward_ad.unpack_dual(value).tangent is not None:
            raise Error(f"'{name}' has a tangent, but evtc computes gradients only in reverse mode")
        if value.requires_grad and torch.is_grad_enabled():
            wanted = name
    if wanted is not None and out:
        raise Error(
            f"'{wanted}' requires a gradient, which a call with 'out' cannot give: "
            "leave 'out' out, or call under torch.no_grad()"
        )
    return wanted is not None


def refuse_second_gradients() -> None:
    """For the start of a backward pass."""
    if torch.is_grad_enabled():
        raise Error("evtc computes no gradients of gradients, so its calls cannot be in a create_graph=True pass")


def refuse_leaf(name: str, stored: torch.Tensor) -> None:
    """As PyTorch does for any write in place, but before anything is written."""
    if stored.requires_grad and (stored if stored._base is None else stored._base).is_leaf:
        raise Error(
            f"'{name}' is written in place, so it cannot be a leaf that requires a gradient, or a view of one: "
            f"pass {name}.clone(), or call under torch.no_grad()"
        )


def copy_with_history(stored: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    """Through a new view: PyTorch takes an old one for a leaf, if its base has only since come to need a gradient."""
    stored[...].copy_(source)
    return stored


def needs_dispatcher(value: object) -> bool:
    """Whether it is a tensor that only PyTorch knows how to compute with."""
    return isinstance(value, torch.Tensor) and (
        type(value) not in (torch.Tensor, torch.nn.Parameter) or value.is_meta or value._is_zerotensor()
    )


def is_intercepted(values: Iterable[object]) -> bool:
    """Whether a call must go through the operator, for PyTorch to trace it or to supply its tensors' data."""
    return torch._C._len_torch_dispatch_stack() > 0 or torch._C._is_tracing() or any(map(needs_dispatcher, values))


def under_autocast(operand: Any) -> Any:
    """As an operand of torch.nn.functional.linear would be."""
    if not isinstance(operand, torch.Tensor) or operand.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        return operand
    place = operand.device.type
    is_cast = place in ("cuda", "cpu") and torch.is_autocast_enabled(place)
    return operand.to(torch.get_autocast_dtype(place)) if is_cast else operand


def require_strided(name: str, tensor: torch.Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise Error(f"'{name}' is sparse or nested, and evtc takes only strided tensors")


def gpu_of(name: str, tensor: torch.Tensor) -> int:
    if tensor.is_cpu:
        return HOST
    if not tensor.is_cuda or torch.version.hip:
        raise Error(f"'{name}' is on {tensor.device}, which is neither the host nor a CUDA GPU")
    return int(tensor.get_device())


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


class Torch(Library):
    has_streams = True
    defaults_to_f64 = False

    def describe(self, name: str, array: torch.Tensor) -> Memory:
        require_strided(name, array)
        gpu, tensor = gpu_of(name, array), array.resolve_neg()
        if type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or array._is_zerotensor():
            tensor = array.clone()  # which waits for a collective, and may give a plain tensor
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise Error(f"'{name}' is a {type(array).__name__}, and this method needs a plain tensor's data")
        try:
            address = tensor.data_ptr()
        except RuntimeError as error:
            raise Error(f"'{name}' has no memory of its own, as under torch.vmap: {error}") from None
        last = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
        needed = (tensor.storage_offset() + last + 1) * tensor.element_size()
        if tensor.numel() and (not address or tensor.untyped_storage().nbytes() < needed):
            raise Error(f"'{name}' has elements, but its data is not allocated: its storage was freed or shrunk")
        return Memory(tensor, address, gpu, dtype_name(tensor), tuple(tensor.shape), tensor.stride(), tensor is array)

    def copy(self, array: torch.Tensor) -> torch.Tensor:
        return self.lasting(lambda: array.detach().clone())

    def lasting(self, make: Callable[[], torch.Tensor]) -> torch.Tensor:
        with torch.inference_mode(False):  # so that a gradient may save it
            tensor = make()
        if tensor.is_cuda:  # or Inductor's CUDA graphs would copy it at each call
            torch._dynamo.mark_static_address(tensor, guard=False)
        return tensor

    def outline(self, name: str, array: torch.Tensor) -> Memory:
        if not needs_dispatcher(array):
            return self.describe(name, array)
        require_strided(name, array)
        gpu = HOST if array.is_meta or not torch.cuda.is_initialized() else gpu_of(name, array)
        address = (id(array) << 8) + int(array.storage_offset()) * array.element_size()  # is only compared
        return Memory(
            array, address, gpu, dtype_name(array), tuple(map(int, array.shape)), tuple(map(int, array.stride()))
        )

    def as_f32(self, array: torch.Tensor) -> torch.Tensor:
        return array.float()

    def allocator(self, like: torch.Tensor, shape: Shape, dtype: str, channels_last: bool) -> Callable[[], Any]:
        settings = {"dtype": getattr(torch, dtype), "device": like.device}
        if channels_last:
            return functools.partial(torch.empty_permuted, shape, (0, *range(2, len(shape)), 1), **settings)
        return functools.partial(torch.empty, shape, **settings)

    def stage(self, like: torch.Tensor, memory: Memory, contents: memoryview, start: int) -> Staged:
        host, dtype = torch.frombuffer(contents, dtype=torch.uint8), getattr(torch, memory.dtype)
        room = torch.empty(len(contents) + STAGED_ALIGNMENT, dtype=torch.uint8, device=like.device)
        skew = aligning_skew(memory, start, room.data_ptr())
        copy = room[skew:][: len(contents)].copy_(host)
        array = torch.empty(0, dtype=dtype, device=like.device)
        array.set_(room.untyped_storage(), (skew + start) // dtype.itemsize, memory.shape, memory.strides)
        return Staged(array, lambda: host.copy_(copy))

    @contextlib.contextmanager
    def summing_in_f32(self) -> Iterator[None]:
        settings = torch.backends.cuda.matmul
        names = [f"allow_{kind}_reduced_precision_reduction" for kind in ("fp16", "bf16")]
        with contextlib.ExitStack() as restoring:
            for name in filter(functools.partial(getattr, settings), names):
                setattr(settings, name, False)
                restoring.callback(setattr, settings, name, True)
            yield

    def stream(self, gpu: int) -> int:
        return int(torch.cuda.current_stream(gpu).cuda_stream)

    def workspace_allocator(self, gpu: int) -> WorkspaceAllocator:
        device = torch.device("cuda", gpu)

        def allocate(size: int) -> tuple[object, int]:
            memory = torch.empty(size, dtype=torch.uint8, device=device)
            return memory, memory.data_ptr()

        return allocate

    def will_write(self, array: torch.Tensor) -> None:
        torch.autograd.graph.increment_version(array)


TORCH = Torch()
_core.enable_shortcuts(
    getattr(torch.Tensor, "__dlpack_c_exchange_api__", None),
    torch.Tensor,
    torch.nn.Parameter,
    torch.Tensor.requires_grad,
    torch.empty(0, device="cpu").is_neg,
    torch.is_grad_enabled,
    torch._C._len_torch_dispatch_stack,
    torch._C._increment_version,
    vars(forward_ad),
)
