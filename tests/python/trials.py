"""Runs commands under faults.cpp. Each is a fork of a process that has imported all that it needs."""

import ctypes
import gc
import json
import mmap
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages
from types import SimpleNamespace
from typing import NamedTuple

CALLS = ("open", "read", "write", "sync", "rename", "remove", "map", "allocation", "thread")
ACTIONS = ("fails once", "keeps failing", "kills", "takes memory")
HANG_SECONDS = 60


class Fault(NamedTuple):
    call: str
    nth: int
    action: str


NO_FAULT = Fault("open", 1 << 62, "fails once")


@contextmanager
def forking(root, environment):
    """Gives a function that runs a command. Only calls on paths that start with `root` count."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__], env=os.environ | environment, **pipes) as parent:

        def run(arguments, fault=NO_FAULT, stdin="", only=root, requests=()):
            """`requests` are bodies for a server. The fault strikes during the first."""
            order = [list(map(str, arguments)), fault, stdin, str(root), str(only), requests]
            print(json.dumps(order), file=parent.stdin, flush=True)
            return SimpleNamespace(**json.loads(parent.stdout.readline()))

        yield run


def _warm_up():
    import matplotlib.figure

    import noria
    from noria import _core

    for module in walk_packages(noria.__path__, "noria."):
        if not module.name.endswith(("__main__", "cluster")):
            import_module(module.name)
    for name in ("rich.progress", "uvicorn.protocols.http.auto", "uvicorn.loops.auto", "encodings.idna"):
        import_module(name)

    # Drawing and timing the machine would take most of a trial, and are not its subject.
    matplotlib.figure.Figure.savefig = lambda *_, **__: None
    import_module("noria.compare.chart").draw_charts = lambda _: []
    measure_disk, measure_memory = _core.measure_disk, _core.measure_memory
    _core.measure_disk = lambda paths, _: measure_disk(paths, 1e-4)
    _core.measure_memory = lambda _, threads, __: measure_memory(1 << 22, threads, 1e-4)
    _core.measure_arithmetic = lambda *_: 1e11
    # Nor are the pauses between attempts to reach the hub.
    sleep = time.sleep
    time.sleep = lambda seconds: sleep(min(seconds, 0.005))
    gc.freeze()

    lines = [line for line in Path("/proc/self/maps").read_text().splitlines() if _core.__file__ in line]
    return int(lines[0].split("-")[0], 16), int(lines[-1].split()[0].split("-")[1], 16)


def _obey_permissions():
    """Root gives up its capabilities, so that a read-only folder is one for it too."""
    header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, none) == 0


def _ask_server(log, requests, arm):
    """Prints the status and the body of each reply."""
    try:
        while not (said := Path(log).read_text()).endswith("\n"):
            time.sleep(0.005)
        port = int(said.rpartition(":")[2])
        for number, body in enumerate(requests):
            arm(number == 0)
            connection = HTTPConnection("127.0.0.1", port)
            connection.request("POST", "/v1/completions", json.dumps(body))
            reply = connection.getresponse()
            answer = [reply.status, reply.read().decode()]
            arm(False)
            connection.close()
            print(json.dumps(answer), flush=True)
    except Exception:
        traceback.print_exc()
    sys.stderr.flush()
    os._exit(0)


def _be_the_command(arguments, arm, log, requests):
    from noria.cli import main

    sys.argv = ["noria", *arguments]
    signal.alarm(HANG_SECONDS)
    if requests:
        threading.Thread(target=_ask_server, args=(log, requests, arm), daemon=True).start()
    else:
        arm(True)
    try:
        try:
            main()
        finally:  # As the interpreter does at its end.
            sys.stdout.flush()
    except SystemExit as end:
        return end.code or 0
    except BaseException:
        traceback.print_exc()
        return 70
    return 0


def _trial(code, arguments, fault, stdin, root, only, requests):
    shared = mmap.mmap(-1, mmap.PAGESIZE)
    report = (ctypes.c_int64 * (len(CALLS) + 2)).from_buffer(shared)
    prefix, (call, nth, action) = os.fsencode(only), fault

    def arm(is_on):
        numbers = map(ctypes.c_int64, (CALLS.index(call), nth, ACTIONS.index(action), *code))
        ctypes.CDLL(None).arm_fault(report if is_on else None, prefix, *numbers)

    with (
        tempfile.TemporaryFile("w+") as given,
        tempfile.TemporaryFile("w+", dir=root, errors="replace") as printed,
        tempfile.NamedTemporaryFile("w+", errors="replace") as log,
    ):
        given.write(stdin)
        given.seek(0)
        if (child := os.fork()) == 0:
            try:
                for descriptor, file in enumerate((given, printed, log)):
                    os.dup2(file.fileno(), descriptor)
                sys.stdin, sys.stdout = os.fdopen(0, closefd=False), os.fdopen(1, "w", closefd=False)
                _obey_permissions()
                os._exit(_be_the_command(arguments, arm, log.name, requests))
            finally:
                os._exit(71)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        printed.seek(0)
        log.seek(0)
        return {
            "returncode": status,
            "stdout": printed.read(),
            "stderr": log.read(),
            "counts": dict(zip(CALLS, report, strict=False)),
            "resident": report[-2:],
        }


if __name__ == "__main__":
    code = _warm_up()
    with suppress(BrokenPipeError):
        for line in sys.stdin:
            print(json.dumps(_trial(code, *json.loads(line))), flush=True)
