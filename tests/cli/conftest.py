import csv
import json
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from rerm import LinearModel
from rerm.cli.main import app

# Under the model 3a + 4b, the margins are 7, 3.5, 1 and -1.5. Line 4 is blank.
DATA = "id,b,a,status\n7,1,1,ok\n8,-0.5,-0.5,bad\n\n9,0.25,0,ok\n10,0,0.5,bad\n"


def _refuse(token):
    raise AssertionError(f"{token} is not JSON")


class Shell:
    """Runs commands in a folder that holds data.csv and model.json."""

    def run(self, line, code=0):
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == code, result.output
        assert "Traceback" not in result.output
        return result

    def json(self, line, code=0):
        return json.loads(self.run(f"{line} --json", code).stdout, parse_constant=_refuse)

    def error(self, line):
        result = self.run(f"{line} --json", 2)
        assert result.stdout == ""
        return result.stderr

    def write(self, name, text):
        Path(name).write_text(text, encoding="utf-8")

    def columns(self, name):
        with open(name, encoding="utf-8-sig", newline="") as file:
            return {column[0]: list(column[1:]) for column in zip(*csv.reader(file), strict=True)}


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text(DATA)
    LinearModel([3, 4], 0, ["bad", "ok"], feature_names=["a", "b"]).save("model.json")
    return Shell()
