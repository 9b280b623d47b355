"""The `reprise` command, and `python -m reprise`."""

import os
import signal
import sys

from . import _native


def main() -> int:
    """Makes this process like the binary's, and runs the command in it."""
    # Python's handler would only note Ctrl-C until the command had ended. One that the parent ignores stays ignored.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # A standard stream that is closed would give its number to the next file, and the output would land there.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    return _native.run_command(["reprise", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
