"""`python -m rerm` is the `rerm` command."""

from rerm.cli.main import app

app(prog_name="rerm")
