"""`pilotage engines`"""

from enum import Enum
from typing import Annotated

import typer

from .options import ModelsOption

app = typer.Typer(no_args_is_help=True, help="Prepare the models for this computer's GPU.")


class Precision(str, Enum):
    FP16 = "fp16"
    FP32 = "fp32"
    BOTH = "both"


@app.command()
def build(
    models: ModelsOption = None,
    precision: Annotated[
        Precision,
        typer.Option(
            help="fp16 falls back on FP32 for a model that fails its check. fp32 also removes "
            "the FP16 engines. both lets `pilotage bench` compare the two."
        ),
    ] = Precision.FP16,
) -> None:
    """Compile and check the TensorRT engines. Nothing else compiles them: do it before flight."""
    from ...engines.backend import expects_tensorrt, require_tensorrt
    from ...engines.tensorrt_cache import PRECISIONS, engines_folder
    from ..engine_samples import every_detector, sample_inputs
    from ..weights import open_models

    # Running them on the CPU comes first, so that a wrong file is refused even without a GPU.
    folders = every_detector(open_models(models))
    samples = {path: each for folder in folders for path, each in sample_inputs(folder).items()}
    if not expects_tensorrt():
        print("TensorRT is not installed, so there is nothing to compile. ONNX Runtime is used.")
        return
    try:
        print(require_tensorrt(), flush=True)
    except RuntimeError as error:
        typer.echo(f"error: TensorRT cannot be used: {error}", err=True)
        raise typer.Exit(1) from error

    from ...engines.tensorrt_build import build_engines

    precisions = PRECISIONS if precision is Precision.BOTH else (precision.value,)
    failed = []
    for path, inputs in samples.items():
        accepted = False
        for attempt in build_engines(path, inputs, precisions):
            accepted |= attempt.fault is None
            verdict = f"refused: {attempt.fault}" if attempt.fault else f"ok: {attempt.difference}"
            print(f"{path.name:<24}{attempt.precision.upper()} {verdict}", flush=True)
        failed += [] if accepted else [path.name]
    if failed:
        print(f"No engine for {', '.join(failed)}, which will run on a slower back end.")
        raise typer.Exit(1)
    print(f"The engines are in {engines_folder()}.")
