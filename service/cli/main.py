"""The entry point: registers the subcommands and turns bad input into one message."""

import logging
import sys
from typing import Annotated

import typer

from ...engines.errors import InputError
from . import (
    bench,
    calibrate,
    demo,
    doctor,
    engines,
    evaluate,
    init,
    locate,
    replay,
    run,
    score,
    simulate,
    train,
)
from . import map as map_commands
from .options import calm_thread_pools

BAD_INPUT_STATUS = 2

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # usage errors quote what the user typed, which must stay plain text
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo.demo)
app.add_typer(map_commands.app, name="map")
app.command()(locate.locate)
app.command()(replay.replay)
app.command()(score.score)
app.command()(simulate.simulate)
app.command()(init.init)
app.add_typer(calibrate.app, name="calibrate")
app.add_typer(engines.app, name="engines")
app.command()(doctor.doctor)
app.command()(bench.bench)
app.command()(run.run)
app.add_typer(train.app, name="train")
app.add_typer(evaluate.app, name="evaluate")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"pilotage {version('pilotage')}")
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Keep a drone navigating without GNSS by matching its camera against a satellite map."""
    if context.invoked_subcommand in ("demo", "locate", "replay"):
        calm_thread_pools()


class _StderrHandler(logging.Handler):
    """Looks stderr up at each record, because progress bars swap it to keep lines above them."""

    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return prefix + super().format(record)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            print(self.format(record), file=sys.stderr)
        except Exception:  # as in the standard handlers: a broken log must not stop a flight
            self.handleError(record)


def _explain(error: InputError | OSError) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}. Check the path and its permissions."
    return str(error)


def _set_up_logging() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(message)s", handlers=[_StderrHandler()])
    logging.getLogger("pilotage").setLevel(logging.INFO)
    # Every thread loads its own engines, and naming each back end once is enough.
    first_records: dict[str, logging.LogRecord] = {}
    logging.getLogger("pilotage.engines.backend").addFilter(
        lambda record: first_records.setdefault(record.getMessage(), record) is record
    )
    # GDAL's remarks on a bad file only repeat, less clearly, the error that follows them.
    logging.getLogger("rasterio").setLevel(logging.ERROR)


def main() -> None:
    _set_up_logging()
    try:
        app(prog_name="pilotage")
    except (InputError, OSError) as error:
        print(f"error: {_explain(error)}", file=sys.stderr)
        sys.exit(BAD_INPUT_STATUS)
