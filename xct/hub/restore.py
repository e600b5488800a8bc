"""Turns a download back into a model's folder or a run's."""

import filecmp
import re
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from xct import field, memory, preview, registry, run
from xct import model as models
from xct.errors import XctError, reading
from xct.hub.bundle import VOLUME
from xct.hub.download import fetch
from xct.hub.manifest import CARD, Manifest
from xct.hub.remote import Address
from xct.io.whole import check_writable, staged
from xct.volume import Grid, Volume


def pull(repo: str, output: str | Path | None = None, *, overwrite: bool = False) -> Path:
    """Download `owner/name[@revision]`, and return its folder. With no connection, the cache's copy is used.

    Args:
        output: A folder to write. Without one a model stays in the cache, where `model=repo` finds it, and a
            reconstruction becomes a new run folder under `xct-runs`.
    """
    address = Address.parse(repo)
    cached, manifest = fetch(address, extras=(CARD,))
    folder = None if output is None else Path(output).expanduser()
    if manifest.kind == "model":
        model = models.read(cached)
        if missing := [name for name in model.files if name not in manifest.files]:
            raise XctError(f"{repo} lacks its {missing[0]}. Ask its owner to push it again.")
        if folder is not None:
            _copy_model(model, folder, overwrite)
        return folder or cached
    folder = folder or run.fresh_folder(Path("xct-runs", address.repo.split("/")[1]))
    run.check_free(folder, overwrite)
    _rebuilt(cached, manifest, f"{address.repo}@{cached.name}").save(folder, overwrite)
    return folder


def _copy_model(model: models.Model, folder: Path, overwrite: bool) -> None:
    paths = [path for name in (*model.files, CARD) if (path := model.folder / name).exists()]
    for path in paths:
        if not overwrite and (folder / path.name).exists() and not filecmp.cmp(path, folder / path.name, False):
            raise XctError(f"{folder} already holds {path.name}. Choose another folder with -o, or pass --overwrite.")
    if (folder / run.RECORD).exists():
        raise XctError(f"{folder} records a run or a training, which a pull would contradict. Choose another folder.")
    check_writable(folder, sum(path.stat().st_size for path in paths))
    with staged(folder, last=models.DESCRIPTION) as stage:
        for path in paths:
            shutil.copyfile(path, stage / path.name)


def _rebuilt(cached: Path, manifest: Manifest, origin: str) -> run.Run:
    record = run.read_record(cached)
    with reading(cached, "a reconstruction"):
        grid, placement = Grid(**record["grid"]), np.array(record.pop("placement"), float).reshape(4, 4)
        memory.require(16 * grid.voxels, f"A volume of {grid}", "Pull it on a larger machine.")
        model = load_file(cached / run.MODEL) if run.MODEL in manifest.files else {}
        stage, stages = record.pop("model_stage", ""), {}
        if VOLUME in manifest.files:
            values, note = load_file(cached / VOLUME)["values"], "The volume is the one that was pushed."
            if re.fullmatch(r"[\w-]+", stage):
                with suppress(XctError):  # the volume is of use without the plugin
                    stages[stage] = _sampled(manifest.method, model, grid)
        else:
            values, note = _sampled(manifest.method, model, grid), "The volume was sampled from the model."
        del record["format_version"]
        return run.Run(
            Volume(values, grid, placement),
            {"method": manifest.method, "input": origin, **record, "notes": [note]},
            recipe=(cached / models.RECIPE).read_text("utf-8"),
            preview=preview.draw({manifest.method: values}, grid),
            model=model,
            stages=stages,
            geometry=run.read_geometry(cached / run.GEOMETRY) if run.GEOMETRY in manifest.files else None,
        )


def _sampled(method: str, model: dict[str, np.ndarray], grid: Grid) -> np.ndarray:
    if (found := field.of(registry.find(method)[1], model)) is None:
        raise XctError(f"This {method} plugin cannot make a volume from its model. Upgrade its package.")
    return np.ascontiguousarray(found.sample(grid))
