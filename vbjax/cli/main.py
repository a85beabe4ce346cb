"""The commands and their options."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import vbjax

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


class Search(StrEnum):
    DEFAULT = "default"
    SPM = "spm"
    MODE = "mode"


class Priors(StrEnum):
    SPM = "spm"
    ESTIMATED_NOISE = "estimated_noise"


class Kind(StrEnum):
    TASK = "task"
    BIDS = "bids"
    SPECTRAL = "spectral"
    BEHAVIOUR = "behaviour"


Table = Annotated[Path | None, typer.Option(help="Write the table of results here, tab-separated.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace output files that exist.")]
EchoTime = Annotated[float | None, typer.Option(help="Echo time in seconds. SPM uses 0.04 whatever the file says.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"vbjax {vbjax.__version__}")
        raise typer.Exit


@app.callback()
def main(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Variational Bayesian modelling of brain and behaviour."""


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="Where to write; it is made if absent.")] = Path(),
    kind: Annotated[
        Kind, typer.Option(help="Task DCM from tables or from fMRIPrep's images, resting state, or choices.")
    ] = Kind.TASK,
    overwrite: Overwrite = False,
) -> None:
    """Write a commented study.toml, with simulated data to run it on."""
    from vbjax.cli import studies

    studies.init(folder, kind.value, overwrite)


@app.command()
def run(
    study: Annotated[Path, typer.Argument(help="The study file; vbjax init writes one.")] = Path("study.toml"),
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The folder for the results.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="A Dask scheduler's address, to fit on its workers.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the file and every input, and fit nothing.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Run a study file, from the data to a report.

    A run that was stopped goes on where it stopped, and unchanged fits are reused.

    Exit code 0: all is done. 1: the report is written, but a fit or a later step failed. 2: the study has faults, or
    the results could not be written.
    """
    from vbjax.cli import studies

    raise typer.Exit(studies.run(study, output, overwrite, scheduler, dry_run))


@app.command()
def fit(
    files: Annotated[list[Path], typer.Argument(help="SPM's DCM or GCM files. They are never changed.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Save the study here, for vb.load.")] = None,
    table: Table = None,
    parameters: Annotated[Path | None, typer.Option(help="Write every fit's parameters here, tab-separated.")] = None,
    search: Annotated[
        Search, typer.Option(help="spm gives SPM's answer; default gives that or a better one.")
    ] = Search.DEFAULT,
    priors: Annotated[Priors, typer.Option(help="spm is the file's own model.")] = Priors.SPM,
    starts: Annotated[int, typer.Option(min=1, help="Searches per fit; the best is kept.")] = 1,
    seed: Annotated[int, typer.Option(min=0, help="For the further starts.")] = 0,
    max_iterations: Annotated[int | None, typer.Option(min=1, help="For each step rule.")] = None,
    echo_time: EchoTime = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit DCM files.

    Exit code 0: every fit converged. 1: one failed or did not converge. 2: a file or an option could not be used.
    """
    from vbjax.cli import files as commands

    outputs = commands.Outputs(output, table, parameters).checked(files, overwrite)
    options = {"search": search.value, "starts": starts, "seed": seed, "max_iterations": max_iterations}
    raise typer.Exit(commands.fit(files, outputs, priors.value, echo_time, options))


@app.command()
def check(
    files: Annotated[list[Path], typer.Argument(help="Estimated DCM or GCM files, or .nc files that vbjax saved.")],
    table: Table = None,
    echo_time: EchoTime = None,
    overwrite: Overwrite = False,
) -> None:
    """Check stored fits for a flat line, without refitting.

    Exit code 0: none is flat-lined. 1: one is, or it did not converge. 2: a file could not be read or has no estimates.
    """
    from vbjax.cli import files as commands

    raise typer.Exit(commands.check(files, commands.Outputs(None, table, None).checked(files, overwrite), echo_time))


@app.command()
def demo(
    figure: Annotated[Path | None, typer.Option(help="Where to write the figure; by default vbjax-demo.png.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Simulate a small study, fit three models, compare their evidences, and draw a figure."""
    from vbjax.cli import demo as commands

    commands.run(figure, overwrite)
