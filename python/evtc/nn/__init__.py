"""Layers for PyTorch, made of programs. Importing this also offers `experts` to transformers, if that is installed."""

from ._experts import experts
from ._loss import linear_cross_entropy
from ._quantized import QuantizedExperts, QuantizedLinear
from ._transformers import register

__all__ = ["QuantizedExperts", "QuantizedLinear", "experts", "linear_cross_entropy"]

register()
