"""Replaces a product and its epilogue by a call."""

import operator
from collections.abc import Callable, Collection
from typing import NamedTuple

import torch
from torch.fx import Graph, Node

from .. import _core
from .._pytorch.tensors import dtype_name
from . import _folding, _kernel
from ._consistency import stays_in_f32
from ._graph import TYPE_NAMES, Builder, base_of, erase_unused, name_of, operator_of, prims, shape_of, tensor_of
from ._layout import Layouts, store_sines
from ._products import Product, counted_from_the_start, retire_gradient
from ._region import Epilogue, sources_after
from ._routing import add_picked_rows
from ._shapes import Shape, count, same, same_shape
from ._simplify import simplify
from ._terms import Load, Term, in_order, program_text
from ._translate import Translator
from ._values import Value


class Call(NamedTuple):
    kernel: _kernel.Kernel
    plan: "_core.Plan"
    node: Node
    vectors: list[Node]  # that folding made
    padded: list[Node]  # the tensors that Inductor pads for it
    sizes: Shape  # the operator's argument
    operand_count: int  # of the inputs, which start with those of the product
    is_elementwise: bool  # each element of an output reads only the same one of any input of its shape
    in_place: tuple[str, ...] = ()  # the operators whose writes it does


def _translate(product: Product, epilogue: Epilogue, is_widened: bool) -> dict[Node, Value]:
    translator = Translator(product, epilogue.inlined, is_widened)
    for node, step in epilogue.steps.items():
        if step.operands:
            translator.add(node)
            translator.follower(node)
    return {node: translator.steps[node].value for node in epilogue.stored}


def _widened(shape: Shape, spare_columns: int) -> Shape:
    return (*shape[:-1], shape[-1] + spare_columns) if spare_columns and not same(shape[-1], 1) else shape


def _inputs_of_the_product(builder: Builder, product: Product) -> dict[str, Node]:
    """Those that Product.statement reads beside A and B."""
    inputs = {"ends": product.offsets} if product.offsets else {}
    if product.block_scales:
        inputs["scale_a"], inputs["scale_b"] = product.block_scales
    if product.is_gathered:
        source, (rows,) = product.a.args
        inputs["rows"] = counted_from_the_start(builder, rows, shape_of(source)[0])
    return inputs


def _keep_small_operands_in_f32(builder: Builder, product: Product, outputs: Collection[Term]) -> None:
    """As Inductor's own kernel would. Stored in f16, a norm's factor over its row's length could underflow."""
    loads = [term for term in in_order(outputs) if isinstance(term, Load) and count(term.shape) < count(product.shape)]
    for load in [load for load in loads if stays_in_f32(base_of(load.node))]:
        load.node = builder.call(prims.convert_element_type.default, load.node, torch.float32)


def _result(builder: Builder, call: Call, place: int, node: Node, value: Value) -> Node:
    output = builder.narrow(builder.call(operator.getitem, call.node, place), value.shape[-1] if value.shape else 1)
    return builder.reshape(builder.permute(output, value.order), shape_of(node))


class Rewriter:
    def __init__(self, graph: Graph, arch: str | None) -> None:
        self.layouts, self._graph, self._arch = Layouts(graph), graph, arch
        self.calls: list[Call] = []
        self._results: list[Node] = []

    def replace(self, product: Product, epilogue: Epilogue, approve: Callable[[Call], None]) -> Call:
        """If anything raises, as `approve` may, the graph keeps its meaning."""
        spare_columns = self.layouts.spare_columns(product, epilogue)
        values = _translate(product, epilogue, bool(spare_columns))
        loads = (term for term in in_order(value.term for value in values.values()) if isinstance(term, Load))
        for source in sources_after(product.node, [*product.operands.values(), *(load.node for load in loads)]):
            product.node.prepend(source)
        builder = Builder(product.node, tensor_of(product.node).fake_mode)
        try:
            call = self._call(builder, product, epilogue, values, spare_columns)
            approve(call)
            results = [_result(builder, call, place, *pair) for place, pair in enumerate(values.items())]
            for node, result in zip(values, results, strict=True):
                builder.replace(node, result)
        except Exception:
            self.layouts.forget(builder.added)
            builder.undo()
            raise
        if operator_of(product.node) is not product.node:
            retire_gradient(product.node)
        erase_unused([*values, *product.members])
        self.calls.append(call)
        self._results += results
        return call

    def finish(self) -> None:
        _folding.batch([vector for call in self.calls for vector in call.vectors])
        for result in self._results:
            add_picked_rows(result)
        if self.calls:
            store_sines(self._graph)

    def _call(
        self, builder: Builder, product: Product, epilogue: Epilogue, values: dict[Node, Value], spare_columns: int
    ) -> Call:
        terms = {value.term: TYPE_NAMES[tensor_of(node).dtype] for node, value in values.items()}
        vectors = _folding.fold(terms, builder)
        _keep_small_operands_in_f32(builder, product, terms)
        simplify(terms)
        program, loads, names = program_text(terms)
        outputs = [
            _kernel.Output(name, dtype_name(tensor_of(node)), self.layouts.output_order(product, node, value))
            for name, (node, value) in zip(names, values.items(), strict=True)
        ]
        further = _inputs_of_the_product(builder, product)
        kernel = _kernel.Kernel(
            product.statement + program, product.options, [*list(product.operands)[2:], *further, *loads], outputs
        )
        inputs = [*self.layouts.operands(builder, product, spare_columns), *further.values()]
        inputs += [self.layouts.input(builder, product, load, spare_columns) for load in loads.values()]
        shapes = (*(value.shape for value in values.values()), product.shape)
        sizes = tuple(extent for shape in shapes for extent in _widened(shape, spare_columns))
        node = builder.call(torch.ops.evtc.fused.default, kernel.text(), inputs, builder.extents(sizes))
        plan = _kernel.plan(kernel.text(), [*map(tensor_of, inputs), *node.meta["val"]], sizes, self._arch)
        padded = [each.args[0] for each in builder.added if name_of(each) == "constant_pad_nd"]
        every = (step.value for step in epilogue.steps.values())
        is_elementwise = all(value.has_accums_axes and same_shape(value.shape, product.shape) for value in every)
        is_elementwise = is_elementwise and not epilogue.has_lookups
        return Call(kernel, plan, node, vectors, padded, sizes, len(product.operands) + len(further), is_elementwise)
