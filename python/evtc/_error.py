class Error(RuntimeError):
    """A RuntimeError for all that evtc refuses or cannot do. `line` and `column` count from 1, or are 0."""

    # There is no __init__, since torch.compile cannot follow the raising of an exception that has one.
    __module__ = "evtc"
    line = 0
    column = 0
    _status = 0  # the evt_status, if it comes from the library


def error_at(message: str, line: int, column: int, status: int = 0) -> Error:
    error = Error(message)
    error.line, error.column, error._status = line, column, status
    return error
