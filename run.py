"""Run Python in this checkout's own environment, which is set up on first use.

python run.py applications/fair_pca.py
python run.py -m pytest -n auto
"""

import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
INSTALLED = ENVIRONMENT / "installed.toml"


def set_up() -> None:
    wanted = (ROOT / "pyproject.toml").read_bytes()
    if INSTALLED.exists() and INSTALLED.read_bytes() == wanted:
        return
    print(f"Installing into {ENVIRONMENT}, once ...", file=sys.stderr)
    venv.create(ENVIRONMENT, with_pip=True)
    install = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", ".[test]"]
    if subprocess.call(install, cwd=ROOT):
        sys.exit("The installation failed; pip's message is above.")
    INSTALLED.write_bytes(wanted)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036  (this file runs before anything checks that)
        sys.exit("lowrank_sdp needs Python 3.11 or later.")
    set_up()
    sys.exit(subprocess.call([PYTHON, *sys.argv[1:]]))
