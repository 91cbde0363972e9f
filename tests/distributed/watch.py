"""Copied to sitecustomize.py, so that every Python process notes whom it tries to reach."""

import os
import sys


def watch(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    write(f"reached {host}")


def write(line):
    with open(os.environ["WATCH_LOG"], "a") as log:  # noqa: PTH123
        log.write(f"{line}\n")


write(f"started {os.path.basename(sys.orig_argv[1:][0])}")  # noqa: PTH119
sys.addaudithook(watch)
