import json

import pytest

from lowrank_sdp.cli import main


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    """Run a command that must succeed, with no warning but ``warning``. Return its summary."""

    def run(command, warning=None):
        code, (out, err) = main([*command.split(), "--json"]), capsys.readouterr()
        assert code == 0, err
        assert warning in err if warning else not err
        return json.loads(out, parse_constant=pytest.fail)

    return run


@pytest.fixture
def refusal(capsys):
    """Run a command that must fail with exit code 2. Return its one-line error message."""

    def refusal(command):
        code, (out, err) = main(command.split()), capsys.readouterr()
        assert (code, out, err.count("\n")) == (2, "", 1)
        return err

    return refusal
