"""The sweep of norms: its problems, and its verdict."""

import re

from norms import COLUMNS, ROWS, contests_of, problems_after_products, problems_alone, verdict
from shapes import ROW_PROGRAMS
from supervisor import Row

PROGRAMS = list(ROW_PROGRAMS)


def test_in_turns_each_program_meets_every_height_and_width():
    problems = problems_after_products(PROGRAMS, ROWS, COLUMNS, 768, take_turns=True)
    assert len(problems) == len(ROWS) * len(COLUMNS) - 1  # the largest does not fit
    for name in PROGRAMS:
        rows, columns = zip(*(each.problem.accum_shape for each in problems if each.name == name), strict=True)
        assert (set(rows), set(columns)) == (set(ROWS), set(COLUMNS))
    for each in problems:
        assert each.plan("arch=sm_90a").outputs[0].shape == each.problem.accum_shape, each.words
    assert len(problems_after_products(PROGRAMS, ROWS, COLUMNS, 768, take_turns=False)) == 3 * len(problems)


def test_alone_there_is_one_kernel_and_it_is_not_a_products():
    for each in problems_alone(PROGRAMS, [], COLUMNS):
        plan = each.plan("arch=sm_90a")
        assert set(re.findall(r"evt_product|evt_general_\d", plan.source())) == {"evt_general_0"}, each.words
        assert plan.workspace_size() == 0


def contests(problems, peer, *times, status="ok", peers_status="ok"):
    """The peer takes 100 µs each time."""
    own = [Row(each, "default", status, "", time) for each, time in zip(problems, times, strict=True)]
    return contests_of([*own, *(Row(each, peer, peers_status, "", 100.0) for each in problems)])


def test_one_loss_to_torch_compile_misses_the_target_and_comes_first():
    problems = problems_after_products(PROGRAMS, [8], [64], 64, take_turns=False)
    found = contests(problems, "untuned", 50.0, 125.0, 100.0)
    assert [each.own.workload.name for each in found] == ["rms-norm", "softmax", "layer-norm"]
    assert verdict(found) == ("3 problems: median 1.00 of torch.compile's speed, 1 under 1, worst 0.80", False)
    assert verdict(found[1:])[1]


def test_a_time_counts_only_with_right_results():
    problems = problems_after_products(["softmax"], [8], [64], 64, take_turns=False)
    assert verdict(contests(problems, "untuned", 50.0, peers_status="unchecked"))[1]
    for statuses in ({"status": "wrong"}, {"status": "unchecked"}, {"peers_status": "wrong"}):
        found = contests(problems, "untuned", 50.0, **statuses)
        assert not verdict(found)[1]
        assert f"is {next(iter(statuses.values()))}" in str(found[0])


def test_a_share_of_a_copy_is_of_bytes_per_second():
    from_f32, from_bf16 = contests(problems_alone(["softmax"], [1000], [1000]), "copy", 100.0, 100.0)
    assert str(from_bf16).split()[:3] == ["1.00", "40.0", "40.0"]
    assert str(from_f32).split()[:3] == ["0.75", "60.0", "80.0"]
    assert [verdict([each])[1] for each in (from_bf16, from_f32)] == [True, False]
