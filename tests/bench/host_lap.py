"""A lap for the CPU."""

from timing import Lap


class HostLap(Lap):
    """Like a graph, it writes its results to the same tensors each time."""

    def __init__(self, calls):
        self.calls = calls
        self.last_result = calls[-1]()

    def time_us(self, replays):
        result = self.calls[-1]()
        if isinstance(result, dict):
            for name, tensor in result.items():
                self.last_result[name].copy_(tensor)
        elif isinstance(result, tuple):
            for kept, tensor in zip(self.last_result, result, strict=True):
                kept.copy_(tensor)
        elif result is not None:
            self.last_result.copy_(result)
        return 1000.0 * replays * len(self.calls)
