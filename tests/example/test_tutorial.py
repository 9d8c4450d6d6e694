"""The tutorial's commands give the output that it shows."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.example.project import PROJECT, environment

ORIGIN = "http://127.0.0.1:8765/"


def test_the_tutorial(tmp_path):
    project = shutil.copytree(PROJECT, tmp_path / "project", ignore=shutil.ignore_patterns("__pycache__", ".scrapy"))
    env = environment(PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    blocks = re.findall(r"(?s)```console\n(.*?)```", (PROJECT.parent / "docs" / "tutorial.md").read_text())
    steps = [step.splitlines() for step in re.split(r"(?m)^\$ ", "".join(blocks))[1:]]
    assert len(steps) > 10

    def run(command):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 120}
        return subprocess.run(command, shell=True, cwd=project, env=env, **options).stdout

    with subprocess.Popen(
        [sys.executable, "serve.py", "--port", "0"], cwd=project, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as server:
        try:
            origin, settings = server.stdout.readline().decode().split()[-1], project / "league" / "settings.py"
            settings.write_text(settings.read_text().replace(ORIGIN, origin))
            run("git init -q && git add -A && git -c user.name=test -c user.email=test@example.com commit -qm first")
            for command, *shown in steps:
                output = run(command).replace(origin, ORIGIN)
                patterns = [".*".join(map(re.escape, line.split("..."))) for line in shown]
                assert all(re.search(f"(?m)^{pattern}$", output) for pattern in patterns), f"{command}\n{output}"
                assert shown or not output
        finally:
            server.kill()
