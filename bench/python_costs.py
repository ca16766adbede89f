"""The host's time for a cached call from Python, beside torch.addmm's, and what a million calls do to memory."""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch

import evtc

CALLS_PER_BATCH = 200  # few enough that the launch queue never fills, which would make the host wait
BATCHES = 100
MEBIBYTE = 1 << 20


def microseconds_per_call(contenders: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The median of each, from batches that take turns."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(BATCHES):
        for name, call in contenders.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS_PER_BATCH):
                call()
            times[name].append((time.perf_counter() - start) / CALLS_PER_BATCH * 1e6)
    return {name: statistics.median(batches) for name, batches in times.items()}


def bytes_in_use() -> tuple[int, int]:
    """On the host and on the GPU."""
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE"), total - free


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000, help="for the test of memory")
    calls = parser.parse_args().calls
    if not torch.cuda.is_available():
        parser.exit(3, "this benchmark needs a GPU\n")

    a, b, c, d = (torch.randn(128, 128, device="cuda", dtype=torch.half) for _ in range(4))
    b, out = b.T, {"D": d}
    same_as_addmm = evtc.gemm("D = alpha * accum + C")
    contenders: dict[str, Callable[[], object]] = {
        "evtc": lambda: same_as_addmm(a, b, alpha=1.5, C=c),
        "evtc, out=": lambda: same_as_addmm(a, b, alpha=1.5, C=c, out=out),
        "torch.addmm": lambda: torch.addmm(c, a, b, alpha=1.5),
        "torch.addmm, out=": lambda: torch.addmm(c, a, b, alpha=1.5, out=d),
    }
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, 128x128x128 f16; host time of one call")
    for name, microseconds in microseconds_per_call(contenders).items():
        print(f"  {name:20}{microseconds:6.2f} us")

    before = bytes_in_use()
    for _ in range(calls):
        same_as_addmm(a, b, alpha=1.5, C=c)
    host, device = ((now - then) / MEBIBYTE for now, then in zip(bytes_in_use(), before, strict=True))
    print(f"{calls:,} calls grew host memory by {host:.2f} MiB and GPU memory by {device:.2f} MiB")


if __name__ == "__main__":
    main()
