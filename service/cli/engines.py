"""`pilotage engines`"""

import logging

import typer

from .options import ModelsOption

app = typer.Typer(no_args_is_help=True, help="Prepare the models for this computer's GPU.")


@app.command()
def build(models: ModelsOption = None) -> None:
    """Compile the TensorRT engines now, so that the daemon starts without doing so."""
    from ..doctor.engines import check_engines
    from ..doctor.finding import Grade
    from ..weights import open_models

    logging.getLogger("pilotage.engines").setLevel(logging.WARNING)  # the findings name back ends
    failed = False
    for finding in check_engines(open_models(models)):
        print(finding.text, flush=True)
        failed |= finding.grade is Grade.FAILURE
    if failed:
        raise typer.Exit(1)
