"""Train a method's model."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from xct import devices, ranks, run
from xct import model as models
from xct.api import learners
from xct.api.machine import machine
from xct.errors import XctError
from xct.io.whole import check_writable
from xct.progress import Progress, on_interrupt
from xct.training import folder, plan
from xct.training.course import Course
from xct.training.launch import setup_for


def train(
    method: str,
    data: str | Path | None = None,
    *,
    output: str | Path,
    stage: str | Sequence[str] | None = None,
    overwrite: bool = False,
    recipe: str | Path | None = None,
    progress: Progress | None = None,
    device: str = "auto",
    **settings: Any,
) -> models.Model:
    """Train a model, or go on training the one in `output`. Ctrl-C saves a checkpoint and returns it unfinished.

    Args:
        data: The training set. None is the method's built-in one.
        stage: The stages to train. None is all of them.
        overwrite: Start those stages, and any that build on them, from the beginning.
        recipe: The name of one of the method's recipes, or a TOML file. None keeps the settings in `output`.
        settings: They override the recipe. A stage's own are a dict under its name.
    """
    place, output = ranks.join(device), Path(output).expanduser()
    progress = progress if progress is not None and ranks.rank() == 0 else Progress()
    name, spec = learners.find(method)
    chosen = [stage] if isinstance(stage, str) else list(stage or spec.stages)
    if unknown := [each for each in chosen if each not in spec.stages]:
        raise XctError(f"{name} has no stage {unknown[0]!r}. Its stages are {', '.join(spec.stages)}.")
    dropped = plan.with_dependants(spec, chosen) if overwrite else []
    afresh = len(dropped) == len(spec.stages)

    with ExitStack() as held:
        held.enter_context(_on(place))
        ranks.on_first(lambda: _claim(output, name, held))
        exists = (output / models.DESCRIPTION).exists()
        ranks.agree(exists, f"what they see in {output}")
        model = models.read(output) if exists else models.Model(method=name, folder=output)
        kept = [each for each in plan.begun(spec, model) if each not in dropped]
        stored = output if recipe is None and exists and not afresh and (output / models.RECIPE).exists() else None
        resolved = models.resolve_settings(spec.settings, learners.recipe_settings(name, recipe or stored), settings)
        ranks.agree([resolved.model_dump(mode="json"), chosen, overwrite], "their settings")
        pending = plan.to_run(spec, model, resolved, chosen, kept)
        if kept:
            plan.check_settings(spec, model, resolved, kept, pending)
        setup = setup_for(resolved, place, {each: getattr(resolved, each).batch for each in pending})

        trainer = resolve_name(spec.trainer)(None if data is None else str(data), resolved, progress)
        config = json.loads(json.dumps(trainer.config))
        ranks.agree([config, trainer.fingerprint], "their data")
        earlier = run.read_record(output) if kept and (output / folder.RECORD).exists() else {}
        if kept:
            plan.check_data(model, earlier, config, trainer.fingerprint)
        if not pending:
            progress.note(f"{output} is already trained. To start again, pass --overwrite.")
            return model
        model.config, model.limits = config, list(trainer.limits)
        record = {
            "format_version": run.FORMAT_VERSION,
            "method": name,
            "input": data and str(data),
            "fingerprint": trainer.fingerprint,
            "world_size": setup.world,
            "zero": setup.zero,
            "precision": setup.precision,
            "accumulate": setup.accumulate,
            **machine(place),
            "stages": {key: value for key, value in earlier.get("stages", {}).items() if key in kept},
        }
        course = Course(trainer, model, record, setup, tuple(spec.stages), resolved.seed, progress)
        course.begin(dropped, pending, plan.dumps(name, resolved))

        with on_interrupt(progress.interrupt):
            for each in pending:
                course.train(each, getattr(resolved, each))
                if any(ranks.gather(progress.stopped)):
                    progress.stopped = True
                    break
    return model


@contextmanager
def _on(device: torch.device) -> Iterator[None]:
    with devices.using(device):
        try:
            yield
        except (MemoryError, torch.cuda.OutOfMemoryError):
            raise XctError(
                f"{device} ran out of memory. Split each batch into more passes with --accumulate."
            ) from None


def _claim(output: Path, method: str, held: ExitStack) -> None:
    """Raise unless the folder is free for this method's model, and keep other trainings out of it."""
    check_writable(output, 0)
    if (output / models.DESCRIPTION).exists():
        if (other := models.read(output).method) != method:
            raise XctError(f"{output} holds a model of {other}. Choose another folder with -o.")
    elif present := [*run.files_in(output), *output.glob("*.safetensors"), *output.glob("checkpoints/*.safetensors")]:
        raise XctError(f"{output} holds {present[0].name} but no model. Choose another folder with -o.")
    held.enter_context(folder.locked(output))
