"""Forked children. Each case runs in a process of its own, so that a hang ends with its timeout."""

import os
import subprocess
import sys

START = """
import os, threading, evtc, numpy as np
f, x = evtc.gemm("D = accum"), np.ones((768, 768), "f4")

def in_child(work):
    child = os.fork()
    if not child:
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


def run(text):
    subprocess.run(
        [sys.executable, "-W", "ignore", "-c", START + text],
        env=os.environ | {"OMP_NUM_THREADS": "4"},
        timeout=120,
        check=True,
    )


def test_a_child_computes_after_its_parent_has():
    run("f(x, x); in_child(lambda: np.testing.assert_equal(f(x, x), 768)); f(x, x)")


def test_a_child_works_whatever_another_thread_was_doing():
    run("""
small, done = x[:16, :16], False
def work(seed=0):
    f(small, small, options={"device": "sim"})
    evtc.gemm(f"D = accum + {seed}").explain(small, small)
def keep_working():
    while not done:
        work()
work()
thread = threading.Thread(target=keep_working)
thread.start()
for child in range(30):
    in_child(lambda: work(child < 2 and child + 1))
done = True
thread.join()
""")


def test_cuda_starts_in_a_child_after_explain(cuda):
    run("""
f.source(x, x), f.explain(x, x)
in_child(lambda: np.testing.assert_equal(f(x, x, options={"device": "cuda"}), 768))
""")
