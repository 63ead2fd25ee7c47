"""Kill a process tree. As a script, kill a program if the run that started it is killed.

The run holds the write end of this script's standard input, which closes however the run exits.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress

import psutil


def kill_process_tree(pid: int) -> None:
    """Kill ``pid``, its descendants, and any orphans that remain in its process group."""
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        for member in [*parent.children(recursive=True), parent]:
            with suppress(psutil.Error):
                member.kill()
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


if __name__ == "__main__":
    for line in sys.stdin.readlines():
        kill_process_tree(int(line))
    shutil.rmtree(sys.argv[1], ignore_errors=True)
