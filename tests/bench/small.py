"""The workloads at sizes that suit a CPU."""

from problems import Gemm, extents_text
from workload import load_workload

SMALL_SIZES = {"attention-scores": "2x40x40x64", "rope": "8x4096x64", "fp8-rowwise": "48x80x256"}
SMALL_SIZES |= {"qkv-cache": "8x6144x64", "qkv-rope": "8x6144x64"}
SMALL_SIZES |= {"experts-down": "48x72x64", "experts-wgrad": "24x40x96"}
SMALL_SIZES |= {f"experts-{name}": "48x80x64" for name in ("decode", "product", "swiglu", "wide")}


def small_workload(name):
    problem = load_workload(name).problem
    if isinstance(problem, Gemm):
        return load_workload(name, ["--gemm", SMALL_SIZES.get(name, "50x72x256")])
    return load_workload(name, ["--input", extents_text((2, *(10, 9, 8)[: len(problem.pad)], problem.input[-1]))])
