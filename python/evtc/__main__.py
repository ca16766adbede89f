"""The evtc command."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the program would inherit that
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("evtc"), ["evtc", *sys.argv[1:]])


if __name__ == "__main__":
    main()
