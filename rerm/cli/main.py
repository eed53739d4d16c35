"""The `rerm` command. Each subcommand imports what it needs, so that `--help` is instant."""

from typing import Annotated

import typer

import rerm
from rerm.cli.commands import CertifyFlags, ClaimsFlags, RadiusFlags, TrainFlags, VerifyFlags
from rerm.cli.report import Report
from rerm.cli.running import command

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
    """Proofs, attacks and robust linear models from a threat declared in CVXPY.

    Exit codes: 0 for success, 1 for a failed check, 2 for bad input.
    """


@app.command()
@command
def train(flags: TrainFlags) -> Report:
    """Train a linear classifier against a threat, and save it as JSON."""
    from rerm.cli.train import run

    return run(flags)


@app.command()
@command
def certify(flags: CertifyFlags) -> Report:
    """Prove for each row that the model is robust, or find an attack."""
    from rerm.cli.certify import run

    return run(flags)


@app.command()
@command
def radius(flags: RadiusFlags) -> Report:
    """Find each row's distance to the nearest misclassified point."""
    from rerm.cli.radius import run

    return run(flags)


@app.command()
@command
def claims(flags: ClaimsFlags) -> Report:
    """Confirm or refute another tool's verdicts, attacks or radii."""
    from rerm.cli.claims import run

    return run(flags)


@app.command()
@command
def verify(flags: VerifyFlags) -> Report:
    """Recheck every proof in a certificate, without a solver."""
    from rerm.cli.verify import run

    return run(flags)


@app.command()
def demo() -> None:
    """Break an ordinary model of handwritten digits, then find and certify a robust one."""
    from rerm.cli.demo import run

    run()
