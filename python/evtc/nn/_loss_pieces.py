"""Divides a vocabulary into pieces, and decides which pieces' logits are kept for the backward pass, and where.

A kept piece costs a pass over its logits, and any other a fourth product. Sizes count elements.
"""

from typing import Any, Literal, NamedTuple

import torch

from ._loss_programs import BLOCK

# Each piece reads and writes the input's gradient in f32. An H100 multiplies by about this many words in that time.
_PIECE_COST = 1024
_ALIGNMENT = 64


class Piece(NamedTuple):
    """The backward pass takes them in order. `home` holds a kept one as (tokens, pitch), from `offset`."""

    start: int
    stop: int
    home: Literal["store", "gradient"] | None = None
    offset: int = 0

    @property
    def width(self) -> int:
        return self.stop - self.start

    @property
    def pitch(self) -> int:
        return int(_aligned(self.width))

    def parts(self) -> list["Piece"]:
        """For the forward pass, which keeps the exponentials of whole blocks alone."""
        end = self.start + _whole_blocks(self.width) if self.home else self.stop
        return [part for part in (self._replace(stop=end), Piece(end, self.stop)) if part.width]


def _aligned(words: Any) -> Any:
    return (words + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT


def _whole_blocks(words: Any) -> Any:
    return words // BLOCK * BLOCK


def _width(tokens: int, room: int) -> int:
    return max(BLOCK, int(_whole_blocks(room // tokens)))


def _recomputed(start: int, words: int, width: int) -> list[Piece]:
    return [Piece(first, min(first + width, words)) for first in range(start, words, width)]


def _with_store(before: list[Piece], tokens: int, words: int, store: int, scratch: int) -> list[Piece]:
    start = before[-1].stop if before else 0
    stop = words if all_logits(tokens, words - start) <= store else start + _whole_blocks(store // tokens)
    stored = [Piece(start, stop, "store")] if stop > start else []
    return before + stored + _recomputed(stop, words, _width(tokens, scratch))


def _in_gradient(tokens: int, words: int, size: int, count: int) -> list[Piece]:
    """Up to `count` words, at the end of the weight's gradient. A piece's rows there end before its logits begin."""
    base = (words * size - count * tokens) // _ALIGNMENT * _ALIGNMENT
    pieces, start = [], 0
    while (stop := min(count, _whole_blocks((base + start * tokens) // size))) > start:
        pieces.append(Piece(start, stop, "gradient", base + start * tokens))
        start = stop
    return pieces


def all_logits(tokens: Any, words: Any) -> Any:
    return tokens * _aligned(words)


def lasting_store(tokens: Any, words: Any, room: int) -> Any:
    """If some logits must be made again, a quarter of the room is left for them. Symbolic sizes get no guard."""
    needed = all_logits(tokens, words)
    overflows = torch.sym_min(torch.sym_max(needed - room, 0), 1)
    return torch.sym_min(needed, room) - overflows * (room // 4)


def lasting_pieces(tokens: int, words: int, room: int, store: int) -> list[Piece]:
    """For a backward pass that must leave what was kept as it is."""
    return _with_store([], tokens, words, store, room - store) if tokens else []


def consumed_pieces(tokens: int, words: int, size: int, room: int, has_gradient: bool) -> list[Piece]:
    """For a backward pass that may write over what it has used: the store, and the weight's gradient if it has one."""
    if not tokens:
        return []
    left = _whole_blocks(words) - _whole_blocks(room // tokens)
    choices = [_with_store([], tokens, words, room, room)]
    for parts in (4, 8, 16, 32) if has_gradient and size and left > 0 else ():
        # The less of the gradient that starts free, the more it holds, but in more pieces.
        count = min(left, _whole_blocks((words - words // parts) * size // tokens))
        choices.append(_with_store(_in_gradient(tokens, words, size, count), tokens, words, room, room))
    cost = min(_PIECE_COST, _width(tokens, room) // 2)
    return min(choices, key=lambda pieces: sum(cost + (0 if piece.home else piece.width) for piece in pieces))
