class Error(Exception):
    """Anything that evtc refuses or cannot do. `line` and `column` count from 1, and are 0 outside a program."""

    __module__ = "evtc"

    def __init__(self, message: str, line: int = 0, column: int = 0) -> None:
        super().__init__(message)
        self.line = line
        self.column = column
