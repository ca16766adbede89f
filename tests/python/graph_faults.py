"""Faults that a back end is prone to. Each function puts one in, so that the fuzzer can be held to find it."""

from backend_helpers import torch

from evtc.backend import _consistency, _folding, _fuse, _graph, _kernel, _products, _translate
from evtc.backend._terms import ADD, MULTIPLY, SUBTRACT, Load, Term, in_order


def total_by_logsumexp(patch):
    right = _translate.Translator._softmax_total

    def wrong(self, node, peak):
        step = right(self, node, peak)
        term = next(each for each in in_order([step.value.term]) if each.template.startswith("sumexp"))
        term.template, term.operands = f"exp(log{term.template} - {{1}})", (*term.operands, self.steps[peak].value.term)
        return step

    patch.setattr(_translate.Translator, "_softmax_total", wrong)


def mean_folded_into_shift(patch):
    def wrong(outputs, builder):
        for term in (each for each in in_order(outputs) if each.template == ADD):
            scaled, shift = term.operands
            centred, scale = scaled.operands if scaled.template == MULTIPLY else (term, None)
            if centred.template == SUBTRACT and isinstance(centred.operands[1], Load):
                x, mean = centred.operands
                term.operands = Term(MULTIPLY, (x, scale)), Term(SUBTRACT, (shift, Term(MULTIPLY, (mean, scale))))
        return []

    patch.setattr(_folding, "fold", wrong)


def operands_read_under_alpha_0(patch):
    patch.setattr(_fuse, "drop_if_unread", lambda node: False)


def _without_marks(patch, *keys):
    right = _consistency._mark

    def wrong(graphs):
        right(graphs)
        for node in (node for graph in graphs for node in graph.nodes):
            node.meta.update(dict.fromkeys(keys, False))

    patch.setattr(_consistency, "_mark", wrong)


def numbers_not_rounded(patch):
    patch.setattr(_fuse, "round_compared_numbers", lambda graph: None)


def integers_not_converted(patch):
    right = _translate._converted

    def wrong(term, operand, node, dtype):
        is_integer = isinstance(operand, torch.fx.Node) and not _graph.tensor_of(operand).is_floating_point()
        return term if is_integer and _graph.name_of(node) == "pow" else right(term, operand, node, dtype)

    patch.setattr(_translate, "_converted", wrong)


def integers_compared_as_floats(patch):
    right = _translate._applied

    def wrong(node, formula, terms):
        is_integer = not formula.operand_type.is_floating_point and formula.template[:5] in ("{0} =", "{0} !", "{0} <")
        return right(node, formula._replace(operand_type=torch.float32) if is_integer else formula, terms)

    patch.setattr(_translate, "_applied", wrong)


def padding_seen_through_views(patch):
    def wrong(node):
        return _graph.name_of(node) in ("permute", "reshape", "view", "slice", "expand", "squeeze", "unsqueeze")

    patch.setattr(_graph, "may_alias", wrong)


def tf32_decided_once(patch):
    patch.setattr(_kernel, "allows_tf32", lambda is_convolution: True)


def tf32_despite_the_variable(patch):
    for module in (_kernel, _products):
        patch.setattr(module, "allows_tf32", lambda _: torch.backends.cuda.matmul.fp32_precision == "tf32")


FAULTS = {
    fault.__name__: fault
    for fault in (
        total_by_logsumexp,
        mean_folded_into_shift,
        operands_read_under_alpha_0,
        numbers_not_rounded,
        integers_not_converted,
        integers_compared_as_floats,
        padding_seen_through_views,
        tf32_decided_once,
        tf32_despite_the_variable,
    )
}
FAULTS["repeated_values_fused"] = lambda patch: _without_marks(patch, _consistency._REPEATED)
FAULTS["decisions_not_rounded"] = lambda patch: _without_marks(patch, _consistency._ROUNDED)
