"""Gives a contender's results their status: ok, wrong or unchecked."""

import math
from dataclasses import replace
from functools import cached_property

import torch
from compare import Expected, complaints, expected_outputs, peer_complaints
from plans import Plan
from products import OPERANDS, exact_accum, exact_stand_in, has_stand_in
from references import REFERENCES, REFERENCES_BY_TEXT
from roles import writes_product
from slabs import has_slabs, slab_complaints
from supervisor import Row
from tensors import TensorSet
from timing import Lap
from workload import PEERS, Workload

CHECK_BYTES_FOR_AN_ELEMENT = 24 * 8  # of accum: the check holds many f64 tensors of that size at once
SLAB_SHARE = 4  # a problem that needs slabs has filled much of the memory with its own tensors


class Judge:
    """Checks what a lap's graph writes for the last set of tensors."""

    def __init__(self, workload: Workload, plan: Plan, tensors: TensorSet, memory_bytes: int) -> None:
        self.workload, self.plan, self.tensors = workload, plan, tensors
        self.reference = REFERENCES_BY_TEXT.get(workload.text) or REFERENCES.get(workload.name)
        problem, room = workload.problem, memory_bytes // CHECK_BYTES_FOR_AN_ELEMENT
        shapes = [problem.accum_shape, *(each.shape for each in plan.outputs if each.name not in tensors.slots)]
        self.has_room = max(map(math.prod, shapes)) < room  # groups along k give accum a matrix each
        self.slab_thickness = room // SLAB_SHARE // math.prod(problem.accum_shape[1:]) if has_slabs(workload) else 0

    @cached_property
    def accum(self) -> torch.Tensor:
        return exact_accum(self.workload, self.tensors.inputs)

    @cached_property
    def expected(self) -> dict[str, Expected]:
        assert self.reference
        return expected_outputs(self.reference, self.accum, self.tensors.inputs, self.workload)

    def outputs(self, row: Row, lap: Lap) -> dict[str, torch.Tensor]:
        if row.variant not in PEERS:
            return self.tensors.outputs
        return {"D": lap.last_result} if row.variant == "bare" else dict(lap.last_result)

    def judged(self, row: Row, outputs: dict[str, torch.Tensor]) -> Row:
        is_peer = row.variant in PEERS
        if not self.has_room and (is_peer or not self.slab_thickness):
            return replace(row, status="unchecked", note="the reference, in f64, would not fit in the GPU's memory")
        if writes_product(self.plan.text) and self.workload.name not in OPERANDS:
            return replace(row, status="unchecked")
        if is_peer:
            inputs, is_stand_in = self.tensors.inputs, row.variant == "bare" and has_stand_in(self.workload)
            accum = exact_stand_in(self.workload, inputs) if is_stand_in else self.accum
            faults = peer_complaints(row.variant, self.workload, accum, inputs, self.tensors.written(outputs))
        elif not self.reference:
            return replace(row, status="unchecked")
        elif self.has_room:
            faults = complaints(self.expected, self.tensors.written(outputs))
        else:
            faults = slab_complaints(self.reference, self.workload, self.plan, self.tensors, self.slab_thickness)
        faults += self.tensors.stray_writes(outputs)
        return replace(row, status="wrong" if faults else "ok", note="; ".join(faults))
