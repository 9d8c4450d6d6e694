"""Install the project with every dependency at its floor. `tox -e floors` runs this, so the floors are listed once."""

import configparser
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parent.parent

if __name__ == "__main__":
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    extras = [lines for name, lines in config["options.extras_require"].items() if name != "test"]
    floors = "\n".join([config["options"]["install_requires"], *extras]).splitlines()
    pins = [floor.replace(">=", "==", 1) for floor in floors if floor]
    with TemporaryDirectory() as folder:  # since another of tox's environments may be building in the checkout
        copy = shutil.copytree(
            ROOT, Path(folder, "project"), ignore=shutil.ignore_patterns(".*", "*.egg-info", "scrapy_bcache-*", "tests")
        )
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", copy, *pins], check=True)
