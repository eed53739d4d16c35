"""The `rerm` command. Each subcommand imports what it needs, so that `--help` is instant."""

from typing import Annotated

import typer

import rerm

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"rerm {rerm.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Proofs, attacks and robust linear models from a threat declared in CVXPY."""


@app.command()
def demo() -> None:
    """Break an ordinary model of handwritten digits, then find and certify a robust one."""
    from rerm.cli.demo import run

    run()
