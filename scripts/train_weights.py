"""Trains parts of the shipped downscalers further, and records their hashes.

Usage: python scripts/train_weights.py DATA_FOLDER [stage ...] [--device cuda] [--max-time 20min]

Each stage of "terrain" starts from its part of the shipped file, in xdownscale/models/shipped, and
replaces that part. "eteps" is trained anew. "eteps-no-elevation", which shows what elevation adds,
is written to the current folder. An interrupted stage resumes from its checkpoint there.
"""

import argparse
from pathlib import Path
from typing import Any

import pooch
import training_data as data
from train_surface import train_part

import xdownscale as xd
from xdownscale.models.weights import SHIPPED, SHIPPED_FOLDER
from xdownscale.networks.terrain_features import Damping
from xdownscale.training.options import Options

# The parts that are trained in batches of many terrains: their data, and their steps.
SURFACE = {
    "temperature": (data.temperature, 12_000),
    "wind": (data.wind, 4000),
    "dew": (data.dew_point, 2000),
}
# Chosen on the real forecasts that the model card names, and never on its test regions.
DAMPING = {
    "temperature": Damping(0.7, 0.7),
    "dew": Damping(0.6, 0.5),
    "wind": Damping(0.7, 0.5),
    "gust": Damping(1.0, 0.5),
}
GAN = {"factor": (5, 11), "max_steps": 2500, "accumulate": 2, "mixed_precision": True}
# The stages that go through ``fit``: their data, and its options.
FITS: dict[str, tuple[Any, dict[str, Any]]] = {
    "rain": (data.rain, {"factor": (2.5, 24), "max_steps": 5000, "accumulate": 2}),
    "eteps": (data.together, GAN),
    "eteps-no-elevation": (data.together, GAN),
}


def record_hashes() -> None:
    """Rewrite the registry from the files beside it."""
    files = sorted(SHIPPED_FOLDER.glob("*.safetensors"))
    lines = [f"{file.name} sha256:{pooch.file_hash(file)}\n" for file in files]
    (SHIPPED_FOLDER / "registry.txt").write_text("".join(lines))


def surface_stage(stage: str, folder: Path, options: dict[str, Any]) -> xd.TerrainDownscaler:
    """The shipped model, with one of its parts trained further."""
    portions, steps = SURFACE[stage]
    model = xd.load_model("terrain")
    budget = Options.of({"max_steps": steps, "learning_rate": 3e-3} | options)
    model.history = train_part(getattr(model.network, stage), *portions(folder), budget)
    model._damping = dict(DAMPING)
    fit = {
        "from": f"scripts/train_weights.py {stage}",
        "steps": model.history.attrs["best_step"],
        "seed": budget.seed,
        "started_from": model.name,
    }
    model.provenance = model.provenance | {"fits": [*model.provenance["fits"], fit]}
    return model


def fit_stage(stage: str, folder: Path, options: dict[str, Any]) -> Any:
    """A model after ``fit``."""
    portions, usual = FITS[stage]
    model = xd.load_model("terrain") if stage == "rain" else xd.ETEPS(elevation=stage in SHIPPED)
    train, held = portions(folder)
    return model.fit(None, train, validation=held, **usual | options)


def main() -> None:
    """Run the stages named on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("stages", nargs="*", default=list(SURFACE))
    parser.add_argument("--device", help="by default the best one present")
    parser.add_argument("--max-time", help="for each stage, in place of its number of steps")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for stage in arguments.stages:
        checkpoint = Path(f"{stage}.checkpoint")
        options = {"device": arguments.device, "patience": None, "checkpoint": checkpoint}
        options["seed"] = arguments.seed
        if arguments.max_time:
            options |= {"max_time": arguments.max_time, "max_steps": None}
        model = (surface_stage if stage in SURFACE else fit_stage)(stage, arguments.folder, options)
        print(model.history.to_dataframe())
        name = stage if stage.startswith("eteps") else "terrain"
        model.save(SHIPPED_FOLDER / SHIPPED[name] if name in SHIPPED else f"{name}.safetensors")
        record_hashes()
        checkpoint.unlink()


if __name__ == "__main__":
    main()
