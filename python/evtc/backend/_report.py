"""What became of each product."""

from dataclasses import dataclass, field

from .. import _core


@dataclass(frozen=True)
class Decision:
    """One matrix product or convolution."""

    graph: str  # such as "0 forward" or "1 backward"
    module: str  # the one that it came from, if known
    product: str  # its operator, type and sizes
    taken: bool
    reason: str  # for taking it, or for leaving it to Inductor
    fused: tuple[str, ...] = ()  # the operators of its epilogue
    left: tuple[tuple[str, str], ...] = ()  # the operators that end its epilogue or prevent one, each with the reason
    program: str = ""
    joined: str = ""  # such as "2 of 3 along n", if one call computes several products. The first has the details
    _plan: "_core.Plan | None" = field(default=None, repr=False, compare=False)

    def explain(self) -> str:
        """The text of `evtc explain` for the call on a GPU, or the reason that there is no call."""
        return self.reason if self._plan is None else _core.explain(self._plan)

    def __str__(self) -> str:
        lines = [f"{'evtc' if self.taken else 'Inductor':8}  {self.product}  {self.module}".rstrip(), self.reason]
        if self.joined:
            lines.append(f"joined: {self.joined}")
        if self.fused:
            lines.append(f"fused: {', '.join(self.fused)}")
        lines += [f"not {name}: {reason}" for name, reason in self.left]
        return f"\n{'':10}".join(lines)


class Report:
    """Give one to torch.compile as options={"report": report}, and print it after the first call."""

    def __init__(self) -> None:
        self.decisions: list[Decision] = []

    def next_graph(self, kind: str) -> str:
        """The title for a further graph's decisions."""
        return f"{len({decision.graph for decision in self.decisions})}, {kind}"

    def __str__(self) -> str:
        lines = []
        for graph in dict.fromkeys(decision.graph for decision in self.decisions):
            decisions = [decision for decision in self.decisions if decision.graph == graph]
            taken = sum(decision.taken for decision in decisions)
            lines += [f"graph {graph}: evtc takes {taken} of {len(decisions)} products", *map(str, decisions)]
        return "\n".join(lines) or "no graph with a matrix product or a convolution has been compiled"
