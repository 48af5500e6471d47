"""The ``lowrank-sdp`` command, and what the scripts in applications/ share with it."""

from lowrank_sdp.cli.command import console, main
from lowrank_sdp.cli.files import save_figure
from lowrank_sdp.cli.script import run_script

__all__ = ["console", "main", "run_script", "save_figure"]
