"""Reconstruct a scan, score it and store the run."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from xct import devices, memory, preview, registry, run
from xct import recipe as recipes
from xct.api import inputs
from xct.api.machine import machine
from xct.api.solve import bytes_needed, judge, solve
from xct.errors import XctError
from xct.io.whole import spare_input
from xct.progress import Progress, on_interrupt
from xct.scan import Scan
from xct.solvers.fdk import is_circular
from xct.volume import Volume


def _best_for(scan: Scan, fixed: bool) -> tuple[str, str]:
    """A method and the reason for it. `fixed` says that the user gave settings of the usual one."""
    complete = is_circular(scan.geometry) and len(scan.geometry) >= max(scan.grid.shape[:2]) / 2
    if complete and not fixed and bytes_needed(scan, registry.find(registry.DEFAULT)[1]) > memory.available():
        return "fdk", f"the scan has views enough for it, and {registry.DEFAULT} would not fit in memory"
    return registry.DEFAULT, "it gives the best volume for the time in xct's benchmarks"


def recon(
    method: str | None = None,
    source: inputs.Source = None,
    *,
    output: str | Path | None = None,
    overwrite: bool = False,
    recipe: str | Path | None = None,
    progress: Progress | None = None,
    device: str = "auto",
    **settings: Any,
) -> run.Run:
    """Reconstruct a scan. Ctrl-C ends the work early and returns the result so far, marked `interrupted`.

    Args:
        method: A name from `xct.methods()`. None takes the recipe's, or else the best for the scan.
        source: A scan, a volume to simulate a scan of, or the path of either. None is the built-in phantom.
        output: A folder for the run. None writes nothing.
        recipe: The name of one of the method's recipes, or a TOML file.
        device: "auto", "cpu", "cuda" or "cuda:N".
        settings: `views`, `size`, `photons`, `noise_seed` and the method's own. They override the recipe.
    """
    started, progress = time.perf_counter(), progress or Progress()
    chosen = registry.find_recipe(recipe, method)
    name, spec = registry.find(method or chosen.method or registry.DEFAULT)
    scan_keys = (recipes.ScanSettings.model_fields.keys() - spec.settings.model_fields.keys()) & settings.keys()
    for_scan, place = {key: settings.pop(key) for key in scan_keys}, devices.choose(device)
    scan_settings = recipes.validate(recipes.ScanSettings, chosen.scan, for_scan)
    method_settings = recipes.validate(spec.settings, chosen.settings, settings)
    if output is not None:
        spare_input(source, run.files_in(Path(output)))
        run.check_free(Path(output), overwrite)

    scan = inputs.prepare(source, scan_settings)
    if not (method or chosen.method):
        name, why = _best_for(scan, fixed=bool(settings or chosen.settings))
        if name != registry.DEFAULT:
            spec = registry.find(name)[1]
            method_settings = spec.settings()
        scan = scan.but(f"Chose {name}: {why}.")
    memory.require(
        bytes_needed(scan, spec), f"{name} on {scan.grid}", "Choose a coarser grid with --size, or fewer --views."
    )
    if output is not None:
        run.check_free(Path(output), overwrite, needed=9 * scan.grid.voxels)
    for note in (*scan.notes, f"{name}: {scan.geometry} to {scan.grid}."):
        progress.note(note)

    def stop() -> None:
        if progress.stopped:
            raise KeyboardInterrupt
        progress.stopped = True

    loaded = time.perf_counter()
    with on_interrupt(stop):
        result = solve(scan, spec, method_settings, progress, place)
    solved = time.perf_counter()

    with on_interrupt(lambda: None):  # the work is done, and keeping it takes a moment
        if not np.isfinite(result.values).all():
            raise XctError(f"{name} diverged to NaN. Go back to its default settings.")
        volume = Volume(result.values, scan.grid, scan.reference.placement if scan.reference else np.eye(4))
        scores, shown = judge(scan, name, result)
        record = {
            "method": name,
            "input": inputs.label(source),
            "views": len(scan.geometry),
            "grid": asdict(scan.grid),
            "notes": list(scan.notes),
            "interrupted": progress.stopped,
            "scores": scores.pop(name),
            "other_scores": scores,
            "peak": scan.reference and scan.reference.full_scale,
            "seconds": {"load": loaded - started, "solve": solved - loaded, "score": time.perf_counter() - solved},
            "details": result.details,
            **machine(place if spec.cuda else devices.CPU),
        }
        text = recipes.dumps(name, scan_settings, method_settings)
        finished = run.Run(volume, record, text, preview.draw(shown, scan.grid), result.model, result.stages)
        if output is not None:
            _save(finished, Path(output), overwrite)
    return finished


def _save(finished: run.Run, folder: Path, overwrite: bool) -> None:
    """If another run took the folder meanwhile, save beside it."""
    try:
        run.check_free(folder, overwrite)
    except XctError:
        folder = run.fresh_folder(folder.absolute())
    finished.save(folder, overwrite)
