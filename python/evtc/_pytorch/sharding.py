"""Calls on DTensors. Each rank runs the program on its own part, where that is certain to give the whole's results."""

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .. import _core
from .._arrays import MOST_AXES
from .._error import Error
from .._operation import Operation
from .shapes import TorchExample

if torch.distributed.is_available():
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

Tensors = list[torch.Tensor]
_NOT_SPLIT = -1


def is_distributed(tensors: Sequence[torch.Tensor]) -> bool:
    return torch.distributed.is_available() and any(isinstance(tensor, DTensor) for tensor in tensors)


def register(operator: Any, handler: Callable[..., Tensors]) -> None:
    """For inference mode, in which the operator's own code for autograd does not see the call."""
    if torch.distributed.is_available():
        DTensor._op_dispatcher._custom_op_handlers[operator] = lambda _, given, named: handler(*given, **named)


def _axis_of_accum(operand: int, axis: int, *ranks: int) -> int | None:
    """None for k."""
    from_end, leading = ranks[operand] - axis, max(*ranks, 2) - 2
    if from_end > 2:
        return leading - (from_end - 2)
    if ranks[operand] == 1 or from_end == 1 + operand:
        return None
    return leading + (operand == 1 and ranks[0] > 1)


def _split(operation: Operation, example: TorchExample, inputs: Mapping[str, Any], mesh_axis: int) -> list[int] | None:
    """For each input and output, the axis to cut in the program's order: as A is cut, or else B, if that is safe."""
    program, reason = operation._program, ""
    for place, name in enumerate(("A", "B")):
        placement = inputs[name].placements[mesh_axis] if isinstance(inputs[name], DTensor) else None
        if placement is None or type(placement) is not Shard:
            continue
        wanted = example.channels.for_program(tuple(range(inputs[name].dim()))).index(placement.dim)
        reason = reason or f"'{name}' is sharded along a dimension that the product sums over or that a window spans"
        rank = max(len(example.shapes[0]), len(example.shapes[1]))
        if program.writes_product:  # any axis of accum may come from this one
            for candidate in range(MOST_AXES):
                with contextlib.suppress(Error):
                    if (cut := _core.split(program.handle, example.views, example.fields, candidate))[place] == wanted:
                        return cut
            reason = f"'{name}' is sharded along dimension {placement.dim}, along which the program cannot be divided"
            continue
        if "kind" in operation._options:  # an activation's images, or a filter's filters
            axis = {("A", 0): 0, ("B", 0): rank - 1}.get((name, wanted))
        else:
            axis = _axis_of_accum(place, wanted, len(example.shapes[0]), len(example.shapes[1]))
        try:
            axes = None if axis is None else _core.split(program.handle, example.views, example.fields, axis)
        except Error as refusal:
            axes, reason = None, f"'{name}' is sharded along dimension {placement.dim}, but {refusal}"
        if axes and axes[place] == wanted:
            return axes
    if reason:
        warnings.warn(f"evtc has no sharding rule for this call, so it gathers its tensors: {reason}", stacklevel=2)
    return None


def _without_gradient(tensor: torch.Tensor) -> torch.Tensor:
    """In inference mode, a DTensor that requires one can be neither detached nor redistributed."""
    if not isinstance(tensor, DTensor):
        return tensor.detach()
    return DTensor(tensor._local_tensor.detach(), tensor._spec, requires_grad=False)


def run(operation: Operation, inputs: Mapping[str, Any], run_part: Callable[[Tensors], Tensors]) -> Tensors:
    program = operation._program
    for name in program.stored:
        raise Error(
            f"'{name}' is written only in part, which evtc cannot do with DTensors: pass each tensor's to_local()"
        )
    tensors = {name: value for name, value in inputs.items() if isinstance(value, torch.Tensor)}
    mesh = next(tensor.device_mesh for tensor in tensors.values() if isinstance(tensor, DTensor))
    for name, tensor in tensors.items():
        if tensor.dim() and not isinstance(tensor, DTensor) and not DTensor._op_dispatcher._allow_implicit_replication:
            raise Error(f"'{name}' is a plain tensor beside a DTensor: distribute it too")
        if isinstance(tensor, DTensor) and tensor.device_mesh != mesh:
            raise Error(f"'{name}' is on another device mesh than the other tensors")
    example = TorchExample(program, operation._options, inputs)
    splits = [_split(operation, example, inputs, mesh_axis) for mesh_axis in range(mesh.ndim)]
    settled, _ = program.locating(_core.settle, program.handle, example.views, example.fields)

    def placements(place: int, rank: int, if_whole: Any) -> list[Any]:
        """`if_whole` is for a tensor that every part has all of."""
        order = example.channels.for_program(tuple(range(rank)))
        return [
            Replicate() if axes is None else if_whole if axes[place] == _NOT_SPLIT else Shard(order[axes[place]])
            for axes in splits
        ]

    parts = []
    for name, tensor in tensors.items():
        place, rank = program.inputs.index(name), tensor.dim()
        tensor = tensor if torch.is_grad_enabled() or not tensor.requires_grad else _without_gradient(tensor)
        if not isinstance(tensor, DTensor) and (rank or tensor.requires_grad):
            tensor = DTensor.from_local(tensor, mesh, [Replicate()] * mesh.ndim, run_check=False)
        if isinstance(tensor, DTensor):
            tensor = tensor.redistribute(mesh, placements(place, rank, Replicate()))
            tensor = tensor.to_local(grad_placements=placements(place, rank, Partial()))
        parts.append(tensor)
    outputs = []
    for place, (part, (_, shape)) in enumerate(zip(run_part(parts), settled, strict=True), len(program.inputs)):
        whole = torch.empty(example.channels.for_caller(shape), device="meta")
        arrangement = placements(place, part.dim(), Replicate())
        outputs.append(
            DTensor.from_local(part.contiguous(), mesh, arrangement, shape=whole.shape, stride=whole.stride())
        )
    return outputs
