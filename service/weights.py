"""Finds the models: the user's folder, or the weights that ship in the package."""

from pathlib import Path

from ..engines.model_folder import ModelFolder

# Found by path, not by import: the `models` package needs PyTorch, and flight does not.
SHIPPED_FOLDER = Path(__file__).resolve().parents[1] / "models" / "weights"


def open_models(path: Path | None, detector: str | None = None) -> ModelFolder:
    return ModelFolder.open(SHIPPED_FOLDER if path is None else path, detector)
