"""`vbjax init` and `vbjax run`: what they print, and their exit codes."""

import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer

from vbjax.cli.codes import BAD_INPUT, POOR_FIT, SUCCESS

COMPARED = ["log_evidence", "best_in", "frequency", "protected_exceedance"]
LINES_AT_MOST, WIDTH = 12, 240  # the report has the rest


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, ImportError, RuntimeError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(BAD_INPUT) from error


def init(folder: Path, kind: str, overwrite: bool) -> None:
    from vbjax.pipeline.examples import write_example

    with _refusing():
        path = write_example(folder, kind, overwrite=overwrite)
    typer.echo(f"Wrote {path}, and simulated data beside it. Next: vbjax run {shlex.quote(str(path))}")


def run(path: Path, output: Path | None, overwrite: bool, scheduler: str | None, dry_run: bool) -> int:
    from vbjax.pipeline import running

    began = time.perf_counter()
    with _refusing():
        if dry_run:
            with running.checked(path, output, True, scheduler) as (study, _):
                _announce(study, None)
            return SUCCESS
        outcome = running.run(path, output=output, overwrite=overwrite, client=scheduler, tell=_announce)
    fits, failures = outcome.study, outcome.study.failures
    typer.echo(f"\n{len(fits.entries)} fits, {fits.reused} of them reused; {len(failures)} failed or did not converge.")
    _show([f"{subject}, {model}: {reason}" for (subject, model), reason in failures.items()], LINES_AT_MOST, err=True)
    if outcome.comparison is not None:
        _show_table("Comparison", outcome.comparison.summary()[COMPARED])
    if outcome.effects is not None:
        _show_table("Group effects, with 95% intervals", outcome.effects.summary())
    for reason in outcome.unfinished:
        typer.echo(f"Error: {reason}", err=True)
    typer.echo(f"\nWrote {outcome.report} after {time.perf_counter() - began:.0f} s.")
    return POOR_FIT if failures or outcome.unfinished else SUCCESS


def _show_table(title: str, table: Any) -> None:
    typer.echo(f"\n{title}:\n{table.to_string(float_format='{:.3f}'.format, max_rows=30)}")


def _announce(study: Any, most: int | None = LINES_AT_MOST) -> None:
    from vbjax.pipeline.findings import told

    typer.echo(f"No faults in the study: {len(study.data)} data sets x {len(study.models)} models to fit.")
    _show(told(study.findings.notes), most)


def _show(lines: list[str], most: int | None, err: bool = False) -> None:
    for line in lines[:most]:
        is_long = most and len(line) > WIDTH
        typer.echo(f"  - {line[:60]} ... {line[60 - WIDTH :]}" if is_long else f"  - {line}", err=err)
    if most and len(lines) > most:
        typer.echo(f"  and {len(lines) - most} more, which the report lists.", err=err)
