"""A Python that has imported Scrapy already. Those imports are two thirds of a short command's time.

`started` gives a program that takes Python's arguments. It hands them to a server, with its folder, its environment
and its standard streams, and a fork of the server runs them. There `sys.executable` is that program again, so the
workers of `diff` and `record` start as quickly.

What a fork can't do is left to a new Python: other options than `-m`, and other values of variables such as PYTHONPATH.
So a test of signals starts `sys.executable` itself, and a test of imports adds `COLD` to its environment.

This file is also that program and that server, so it imports only what the program needs.
"""

import contextlib
import marshal
import os
import socket
import sys

COLD = {"PYTHONHASHSEED": "random"}
SERVER_VARIABLES = {"PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1"}  # as a worker has them
STREAMS = [0, 1, 2]
PRELOADED = [
    "psutil",
    "pytest",
    "_pytest.debugging",
    "_pytest.junitxml",
    "scrapy.cmdline",
    "scrapy.core.engine",
    "scrapy.core.downloader.handlers.http11",
    "scrapy.downloadermiddlewares.cookies",
    "scrapy.extensions.feedexport",
    "scrapy_bcache.crawl.driver",
    "scrapy_bcache.policy",
    "scrapy_bcache.testing.diffing.sides",
    "scrapy_bcache.testing.recordings.recorder",
    "sqlalchemy.dialects.sqlite",
    "twisted.internet.asyncioreactor",
]


@contextlib.contextmanager
def started():
    """Yield the path of the program. Only on Linux is it safe to fork, so elsewhere that is Python's own."""
    import shlex
    import subprocess
    import tempfile

    if sys.platform != "linux":
        yield sys.executable
        return
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        program = os.path.join(folder, "python")
        client = shlex.join([sys.executable, "-IS", __file__, "ask", program])
        with open(program, "w") as file:
            file.write(f'#!/bin/sh\nexec {client} "$@"\n')
        os.chmod(program, 0o700)

        listener.bind(f"{program}.socket")
        listener.listen()
        command = [sys.executable, __file__, "serve", program, str(listener.fileno())]
        environment = {**os.environ, **SERVER_VARIABLES}
        with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]):
            listener.close()
            yield program


# The program


def ask(program, arguments):
    """Have the server run some arguments, and end as its fork does."""
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(f"{program}.socket")
        socket.send_fds(server, [b"."], STREAMS)
        server.sendall(marshal.dumps((arguments, os.getcwd(), dict(os.environ))))
        code = marshal.load(server.makefile("rb"))
    if code is None:
        os.execv(sys.executable, [sys.executable, *arguments])
    if code < 0:
        os.kill(os.getpid(), -code)
    os._exit(code)


# The server


def serve(program, listener):
    """Serve until the standard input is closed. A fork leaves through here too, and so ends as Python does."""
    import gc
    import importlib
    import select
    import signal

    del sys.path[0]  # the folder of this file
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        client, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            sys.executable = program
            answer(client)
            return
        client.close()


def answer(client):
    """Run a client's command in one more fork, and tell the client its exit code, or None if it can't be run so."""
    _, streams, _, _ = socket.recv_fds(client, 1, len(STREAMS))
    with client.makefile("rb") as request:
        arguments, folder, environment = marshal.load(request)
    if arguments[0] == "-B":
        del arguments[0]

    code = None
    if can_run(arguments, environment):
        child = os.fork()
        if child == 0:
            client.close()
            enter(streams, folder, environment)
            run(arguments)
            return
        code = wait(child, client)
    with contextlib.suppress(BrokenPipeError):
        client.sendall(marshal.dumps(code))
    os._exit(0)


def can_run(arguments, environment):
    def read_at_start(variables):
        return {name: variables[name] for name in variables if name.startswith("PYTHON") and name != "PYTHONBREAKPOINT"}

    is_module_or_script = arguments[0] == "-m" or not arguments[0].startswith("-")
    return is_module_or_script and read_at_start({"PYTHONHASHSEED": "0", **environment}) == read_at_start(os.environ)


def wait(child, client):
    """Return a fork's exit code. It is killed if its client is, as by a test's timeout."""
    import signal
    import threading

    def end_with_client():
        client.recv(1)
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)

    threading.Thread(target=end_with_client, daemon=True).start()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def enter(streams, folder, environment):
    import time

    import psutil

    for stream, number in zip(streams, STREAMS, strict=True):
        os.dup2(stream, number)
        os.close(stream)
    # The server's own objects remember what kind of file they were opened on.
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = sys.__stdout__ = open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = sys.__stderr__ = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    # The commands ask this for the environment that they were started with. The kernel would give the server's.
    psutil.Process.environ = lambda process: dict(environment)


def run(arguments):
    import runpy

    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        sys.path.insert(0, os.getcwd())
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        sys.path.insert(0, os.path.dirname(arguments[0]))
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    role, program, *rest = sys.argv[1:]
    if role == "ask":
        ask(program, rest)
    else:
        serve(program, socket.socket(fileno=int(rest[0])))
