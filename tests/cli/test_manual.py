"""Runs every command in docs/command_line.md on the files that its example creates."""

import re
import shlex
from pathlib import Path

from lowrank_sdp.cli import main
from lowrank_sdp.cli.command import SUBCOMMANDS

PAGE = (Path(__file__).parents[2] / "docs" / "command_line.md").read_text("utf-8")


def test_manual_examples_write_their_outputs(capsys):
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], {})
    commands = [shlex.split(line) for line in re.findall(r"^\$ lowrank-sdp (.*)", PAGE, re.M)]
    assert {command[0] for command in commands} == set(SUBCOMMANDS)
    for command in commands:
        assert (main(command), capsys.readouterr().err) == (0, ""), command
        files = [word for word in command if re.search(r"\.(csv|npz|png)$", word)]
        assert all(Path(name).stat().st_size for name in files)
