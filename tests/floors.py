"""Install the project with every dependency at its floor. `tox -e floors` runs this, so the floors are listed once."""

import configparser
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent

if __name__ == "__main__":
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    extras = [lines for name, lines in config["options.extras_require"].items() if name != "test"]
    floors = "\n".join([config["options"]["install_requires"], *extras]).splitlines()
    pins = [floor.replace(">=", "==", 1) for floor in floors if floor]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "-e", ROOT, *pins], check=True)
