"""Run Python commands in forks of a process that has imported Scrapy, which spares each most of its start-up.

It reads a list of Python's arguments from each line, and answers with a line of the exit code and the output.
"""

import atexit
import importlib
import json
import os
import runpy
import sys
import tempfile
import threading
import traceback

PRELOADED = [
    "scrapy.cmdline",
    "scrapy.core.engine",
    "scrapy.core.downloader.handlers.http11",
    "scrapy.downloadermiddlewares.cookies",
    "scrapy_bcache.policy",
    "scrapy_bcache.store.saving",
    "sqlalchemy.dialects.sqlite",
]


def run_as_python(arguments):
    match arguments:
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", source, *rest]:
            sys.argv = ["-c", *rest]
            exec(source, {"__name__": "__main__"})
        case [script, *_]:
            sys.argv = arguments
            runpy.run_path(script, run_name="__main__")


def exit_code_of(arguments):
    try:
        run_as_python(arguments)
    except SystemExit as ending:
        return 1 if ending.code else 0
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def run_in_fork(arguments):
    with tempfile.TemporaryFile("w+") as output:
        child = os.fork()
        if child == 0:
            os.dup2(output.fileno(), sys.stdout.fileno())
            code = exit_code_of(arguments)
            threading._shutdown()
            atexit._run_exitfuncs()
            sys.stdout.flush()
            os._exit(code)
        _, status = os.waitpid(child, 0)
        output.seek(0)
        return os.waitstatus_to_exitcode(status), output.read()


if __name__ == "__main__":
    for name in PRELOADED:
        importlib.import_module(name)
    for line in sys.stdin:
        print(json.dumps(run_in_fork(json.loads(line))), flush=True)
