class Error(RuntimeError):
    """Anything that evtc refuses or cannot do. `line` and `column` count from 1, and are 0 outside a program."""

    # There is no __init__, since torch.compile cannot follow the raising of an exception that has one.
    __module__ = "evtc"
    line = 0
    column = 0


def error_at(message: str, line: int, column: int) -> Error:
    error = Error(message)
    error.line, error.column = line, column
    return error
