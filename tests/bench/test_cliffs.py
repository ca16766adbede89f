"""The search for cliffs: its problems, and its verdict."""

from cliffs import KNOWN, known_problems, verdict
from problems import Gemm
from random_problems import random_problems
from supervisor import Row


def test_a_seed_gives_the_same_problems_of_every_kind():
    problems = random_problems(3, 200)
    assert problems[:20] == random_problems(3, 20) != random_problems(4, 20)
    gemms = [each.problem for each in problems if isinstance(each.problem, Gemm)]
    convolutions = [each.problem for each in problems if not isinstance(each.problem, Gemm)]
    assert len(gemms) == 134 and {(len(each.sizes), each.shares_b) for each in gemms} == {(3, 0), (4, 0), (4, 1)}
    assert {each.kind for each in convolutions if each.filter[-1] == 1} == {"fprop", "dgrad", "wgrad"}
    for each in problems:
        assert each.plan("arch=sm_90a").outputs[0].shape == each.problem.accum_shape, each.words


def test_no_known_cliff_copies_a_large_operand():
    for each in known_problems():
        room = 64 << 20 if each.name == "stem-wgrad" else 4 << 20  # its three channels are padded to eight
        assert each.plan("arch=sm_90a").workspace_size() < room, each.name


def rows_with(problems, *ratios, status="ok"):
    return [Row(each, "default", status, "", ratio, 1.0) for each, ratio in zip(problems, ratios, strict=True)]


def test_the_verdict_holds_each_target():
    problems = random_problems(1, 100)
    for last, is_met in [([1.3] * 3, True), ([1.3] * 4, False), ([1.6], False), ([1.2] * 90, False)]:
        assert verdict(rows_with(problems, *[0.7] * (100 - len(last)), *last), False)[1] == is_met
    assert not verdict(rows_with(problems[:1], 0.5, status="wrong"), False)[1]
    assert verdict(rows_with(known_problems(), *[0.9] * len(KNOWN)), True) == (
        "short of their targets: depthwise-7x7",
        False,
    )
