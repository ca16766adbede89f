"""Runs a program that is known by its text, also where torch.compile is tracing."""

import functools
from typing import Any

import torch

from .._operation import Operation, Overrides, gemm
from ..torch_op import dispatch


@functools.cache
def _operation(text: str) -> Operation:
    return gemm(text)


def _describe(text: str) -> tuple[str, tuple[str, ...]]:
    operation = _operation(text)
    return operation._description, operation._output_names


torch.compiler.assume_constant_result(_describe)


def run(text: str, options: Overrides, /, **inputs: Any) -> Any:
    """Inputs that are None are left out."""
    given = {name: value for name, value in inputs.items() if value is not None}
    if torch.compiler.is_dynamo_compiling():  # which cannot follow the parsing of a program
        description, output_names = _describe(text)
        return dispatch(description, output_names, (), options, given, {})
    return _operation(text)(**given, options=options)
