"""The back end on lookups, on a norm's factor between two products, and on what else whole models showed."""

import pytest
from backend_helpers import GRAPHS, assert_like_eager, compiled, tensors, torch, without_code_generation

import evtc.backend

F = torch.nn.functional


@pytest.fixture
def backend(place):
    return evtc.backend.compile_graph if place == "cuda" else without_code_generation


def for_an_h100(function, *shapes):
    """A shape may end in a type."""
    fast, report = compiled(function, force=False, arch="sm_90a")
    typed = (shape if isinstance(shape[-1], torch.dtype) else (*shape, torch.bfloat16) for shape in shapes)
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        fast(*(torch.empty(shape, dtype=dtype) for *shape, dtype in typed))
    return report


@pytest.mark.parametrize(
    "lookup",
    [
        lambda table, ids: table[ids - 3],
        lambda table, ids: F.embedding(ids, table),
        lambda table, ids: table.index_select(0, ids).tanh(),
    ],
)
def test_a_tables_rows_are_read_in_the_epilogue(lookup, place, backend):
    def function(x, w, table, ids):
        return (x @ w + lookup(table, ids)).relu()

    fast, report = compiled(function, backend)
    ids = torch.tensor([4, 0, 2, 2, 1, 3], device=place)
    assert_like_eager(function, fast, [*tensors((6, 8), (8, 16), (5, 16), device=place), ids])
    assert {"index", "embedding"} & {*report.decisions[0].fused} and "[" in report.decisions[0].program, str(report)


def test_a_table_is_not_written_while_its_other_rows_are_read():
    def function(x, w, table, ids):
        return table.copy_(x @ w + table[ids]).sum()

    fast, report = compiled(function)
    assert_like_eager(function, fast, [*tensors((8, 8), (8, 8), (8, 8)), torch.arange(8).flip(0)])
    assert "index" in report.decisions[0].fused and "fused_into" not in GRAPHS[0].code


def chosen_logit(x, w, ids):
    logits = (x @ w).float()
    return logits.gather(-1, ids), logits.amax(-1)


def test_a_gather_picks_from_the_registers(place, backend):
    fast, report = compiled(chosen_logit, backend)
    ids = torch.arange(6, device=place).view(2, 3, 1) * 59
    assert_like_eager(chosen_logit, fast, [*tensors((2, 3, 8), (8, 300), device=place), ids])
    assert report.decisions[0].fused == ("gather", "amax"), str(report)


@pytest.mark.parametrize(
    ("function", "shapes", "fused"),
    [
        (chosen_logit, [(8192, 1, torch.int64)], "gather"),
        (lambda x, w, ids: (y := x @ w, y.gather(-1, ids)), [(8192, 1, torch.int64)], None),  # it is stored anyway
        (lambda x, w, table, ids: x @ w + table[ids], [(50000, 4096), (8192, torch.int64)], "index"),
        (lambda x, w, ids: (x @ w)[ids], [(8192, torch.int64)], None),
    ],
)
def test_a_lookup_is_taken_where_it_saves_traffic(function, shapes, fused):
    (decision,) = for_an_h100(function, (8192, 512), (512, 4096), *shapes).decisions
    assert fused in decision.fused if fused else not decision.taken, str(decision)


def block(x, w, residual, gain, first, second):
    total = x @ w + residual
    normed = gain * (total.float() * (total.float().pow(2).mean(-1, True) + 1e-6).rsqrt()).to(x.dtype)
    return total, F.silu(normed @ first) * (normed @ second)


def has_moved(report):
    """The factor is then an input of the later call, which otherwise has none."""
    return "x0" in report.decisions[1].program


@pytest.mark.parametrize(
    ("dtype", "trains", "moves"),
    [
        (torch.float32, False, True),
        (torch.bfloat16, False, True),
        (torch.half, False, False),
        (torch.float32, True, False),
    ],
)
def test_a_norms_factor_moves_past_the_next_products(dtype, trains, moves, place, backend):
    shapes = (2, 3, 8), (8, 264), (2, 3, 264), (264,), (264, 64), (264, 64)
    fast, report = compiled(block, backend)
    arguments = tensors(*shapes, dtype=dtype, device=place, requires_grad=trains)
    assert_like_eager(block, fast, arguments, 4 * max(torch.finfo(dtype).eps, 2**-18))
    assert has_moved(report) == moves and "exp" not in report.decisions[1].program, str(report)


@pytest.mark.parametrize(("size", "moves"), [(256, False), (4096, True)])
def test_a_factor_moves_only_where_that_is_expected_to_win(size, moves):
    report = for_an_h100(block, (8192, 4096), (4096, size), (8192, size), (size,), (size, 4096), (size, 4096))
    assert has_moved(report) == moves and "rsqrt" in report.decisions[0].fused, str(report)


def test_a_factor_that_does_not_win_is_moved_back():
    def function(x, w, later):
        y = x @ w
        return (y * (y.pow(2).mean(-1, True) + 1e-6).rsqrt()) @ later

    report = for_an_h100(function, (4096, 512), (512, 512), (512, 65536))
    assert not report.decisions[1].taken and GRAPHS[0].code.rstrip().endswith("return (mm_1,)"), str(report)


def test_a_layer_norms_gradient_is_an_epilogue(place, backend):
    def function(x, gain, w):
        return F.layer_norm(x, (520,), gain) @ w

    fast, report = compiled(function, backend)
    assert_like_eager(function, fast, tensors((6, 520), (520,), (520, 8), device=place, requires_grad=True), 1e-4)
    assert report.decisions[-1].fused.count("sum") == 3 and not report.decisions[-1].left, str(report)


@pytest.mark.parametrize(("outer", "is_taken"), [(3.0, True), (2.0, False)])
def test_capped_logits_go_to_the_loss(outer, is_taken):
    def function(x, w, labels):
        return F.cross_entropy((torch.tanh(F.linear(x, w) / 3.0) * outer).float(), labels)

    fast, report = compiled(function)
    assert_like_eager(function, fast, [*tensors((6, 16), (8, 16), requires_grad=True), torch.arange(6)])
    assert (report.decisions[0].fused == ("cross_entropy",)) == is_taken


def test_many_small_groups_are_expected_to_take_longer():
    def function(x, weights, ends):
        return torch._grouped_mm(x, weights.mT, ends).relu()

    def microseconds(groups):
        report = for_an_h100(function, (32768, 1024), (groups, 1024, 1024), (groups, torch.int32))
        return int(report.decisions[0].reason.split("estimated at ")[1].split()[0])

    assert 1.1 < microseconds(64) / microseconds(2) < 1.3  # by half a tile for each 512 rows
