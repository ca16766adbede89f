"""Runs the back end on Inductor's own graphs. Generating C++ for the rest takes seconds, so most tests skip that."""

import copy
import functools
import operator

import pytest

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

import evtc.backend  # noqa: E402
from evtc.backend import _consistency, _graph  # noqa: E402

GRAPHS = []  # as the pass left them
torch._inductor.config.cpp.vec_isa_ok = False  # scalar C++ compiles much sooner


def _is_from_evtc(node):
    while isinstance(node, torch.fx.Node) and (node.target is operator.getitem or getattr(node.target, "is_view", 0)):
        node = node.args[0]
    return getattr(node, "target", None) is torch.ops.evtc.fused.default


def _laid_out(result, expected, is_from_evtc, sizes):
    """Inductor gives what it computes itself the strides of eager mode."""
    if is_from_evtc or not isinstance(result, torch.Tensor):
        return result
    strides = [stride if type(stride) is int else stride.node.expr.subs(sizes) for stride in expected.stride()]
    if tuple(strides) == result.stride() or not all(type(each) is int or each.is_number for each in strides):
        return result
    strides = list(map(int, strides))
    unique = tuple(slice(1) if stride == 0 else slice(None) for stride in strides)
    copied = result.new_empty_strided(result.shape, strides)
    copied[unique].copy_(result[unique])
    return copied


class _AsInductor(torch.fx.Interpreter):
    """Its kernels keep 16-bit floats in f32 until they store them. Small steps would otherwise underflow in f16."""

    def run_node(self, node):
        dtype = getattr(_graph.tensor_of(node), "dtype", None)
        if dtype not in _graph.NARROW_FLOATS or not _graph.is_generated(node):
            return super().run_node(node)
        arguments, keywords = torch.utils._pytree.tree_map(_widened, self.fetch_args_kwargs_from_env(node))
        result = node.target(*arguments, **keywords)
        return result if _consistency.stays_in_f32(node) else result.to(dtype)


def _widened(value):
    return value.float() if isinstance(value, torch.Tensor) and value.dtype in _graph.NARROW_FLOATS else value


def _interpret_the_rest(graph, example_inputs, **_):
    from functorch.compile import make_boxed_func
    from torch._inductor.fx_passes.post_grad import view_to_reshape

    view_to_reshape(graph)
    expected = [getattr(node, "meta", {}).get("val") for node in graph.graph.output_node().args[0]]
    torch._inductor.config.post_grad_custom_pre_pass(graph.graph)
    graph.graph.lint()
    graph.recompile()
    GRAPHS.append(graph)
    is_ours = [_is_from_evtc(node) for node in graph.graph.output_node().args[0]]

    def run(*inputs):
        pairs = zip(example_inputs, inputs, strict=True)
        sizes = {example.node.expr: given for example, given in pairs if isinstance(example, torch.SymInt)}
        results = _AsInductor(graph).run(*inputs)
        return [_laid_out(*each, sizes) for each in zip(results, expected, is_ours, strict=True)]

    return make_boxed_func(run)


def without_code_generation(graph, example_inputs, options):
    from torch._inductor.compile_fx import compile_fx

    with pytest.MonkeyPatch.context() as patch, torch._functorch.config.patch(enable_autograd_cache=False):
        inductor = functools.partial(compile_fx, inner_compile=_interpret_the_rest)
        patch.setattr(evtc.backend, "lookup_backend", lambda name: inductor)
        return evtc.backend.compile_graph(graph, example_inputs, options=options | {"pattern_matcher": False})


def compiled(function, backend=without_code_generation, dynamic=False, **options):
    """Returns the compiled function and its report."""
    torch.compiler.reset()
    GRAPHS.clear()
    report = evtc.backend.Report()
    options = {"force": True, "report": report} | options
    return torch.compile(function, backend=backend, dynamic=dynamic, options=options), report


def outputs_and_gradients(function, arguments):
    """The gradients are those of a fixed random weighting of the outputs."""
    arguments = copy.deepcopy(arguments)
    outputs = torch.utils._pytree.tree_leaves(function(*arguments))
    wanted = [argument for argument in arguments if getattr(argument, "requires_grad", False)]
    if not wanted:
        return outputs
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(output.shape, generator=generator).to(output) for output in outputs]
    return [*outputs, *torch.autograd.grad(outputs, wanted, weights)]


def assert_like_eager(function, fused, arguments, tolerance=1e-5):
    """`tolerance` is a share of each result's largest element."""
    results, expected = (outputs_and_gradients(each, arguments) for each in (fused, function))
    for place, (result, truth) in enumerate(zip(results, expected, strict=True)):
        scale = truth.detach().float().nan_to_num(0, 0, 0).abs().max().item() if truth.numel() else 0
        message = functools.partial("result {}: {}".format, place)
        torch.testing.assert_close(result, truth, rtol=0, atol=tolerance * scale, equal_nan=True, msg=message)
    return results, expected


def tensors(*shapes, dtype=torch.float32, device="cpu", requires_grad=False):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(device, dtype).requires_grad_(requires_grad) for shape in shapes]
