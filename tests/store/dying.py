"""Store, refresh and compact, and be killed at the Nth write step: `python dying.py POLICY [ORIGIN]`.

Without an origin it only opens the policy, which migrates an old one.
Each N runs in a fork of this process on a fresh copy of the policy, which is then named after N.
"""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

import sqlalchemy as sa

import scrapy_bcache as bc


def work(policy, origin):
    if origin is None:
        bc.Policy(policy).close()
        return
    with bc.bc_engine_factory(render=False, lazy=False) as engine:
        print(bc.BeautifulCache(origin + "/new", policy, engine).find("h1").text)
        print(bc.BeautifulCache(origin + "/0", policy, engine).find("footer").text)
        bc.Compact(policy)
        bc.Compact(policy, {"max_bytes": 1500})


def die_at(last):
    steps = itertools.count()

    def step(*_):
        if next(steps) == last:
            os.kill(os.getpid(), signal.SIGKILL)

    def on_statement(connection, cursor, statement, *_):
        if not statement.lstrip().startswith(("SELECT", "PRAGMA main", "PRAGMA temp", "CREATE INDEX")):
            step()

    def on_audit(event, arguments):
        if event in ("os.rename", "os.remove", "sqlite3.connect") or (
            event == "open" and str(arguments[0]).endswith(".tmp")
        ):
            step()

    sa.event.listen(sa.Engine, "before_cursor_execute", on_statement)
    sa.event.listen(sa.Engine, "commit", step)
    sys.addaudithook(on_audit)


def main(template, origin=None):
    work(copy(template, "warm"), origin)  # so that the forks have nothing left to import
    for last in itertools.count():
        policy = copy(template, f"killed-{last}")
        if (child := os.fork()) == 0:
            die_at(last)
            work(policy, origin)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != -signal.SIGKILL:
            sys.exit(status)


def copy(template, name):
    if template.exists():
        shutil.copytree(template, template.with_name(name))
    return template.with_name(name)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
