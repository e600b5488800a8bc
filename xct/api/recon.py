"""Reconstruct a scan, score it and store the run."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from xct import devices, memory, preview, ranks, registry, report, run, sharing
from xct import recipe as recipes
from xct.api import generate, inputs
from xct.api.machine import machine
from xct.api.solve import bytes_needed, judge, solve, within_grid
from xct.datasets.cube import upright
from xct.errors import XctError
from xct.io.whole import spare_input
from xct.method import MethodSpec, Settings
from xct.progress import Progress, on_interrupt
from xct.scan import Scan
from xct.solvers.fdk import is_circular
from xct.volume import Volume


class Request(NamedTuple):
    """A method, with its settings checked. `name` is the usual method if the user named none."""

    name: str
    spec: MethodSpec
    scan_settings: recipes.ScanSettings
    settings: Settings


def resolve(method: str | None, recipe: str | Path | None, settings: dict[str, Any]) -> Request:
    chosen = registry.find_recipe(recipe, method)
    name, spec = registry.find(method or chosen.method or registry.DEFAULT)
    scan_keys = recipes.ScanSettings.model_fields.keys() - spec.settings.model_fields.keys()
    for_scan = {key: value for key, value in settings.items() if key in scan_keys}
    for_method = {key: value for key, value in settings.items() if key not in scan_keys}
    return Request(
        name,
        spec,
        recipes.validate(recipes.ScanSettings, chosen.scan, for_scan),
        recipes.validate(spec.settings, chosen.settings, for_method),
    )


def _best_for(scan: Scan, usual: Request) -> tuple[Request, str]:
    """A method and the reason for it. The usual one stays if the user gave settings of it."""
    complete = is_circular(scan.geometry) and len(scan.geometry) >= max(scan.grid.shape[:2]) / 2
    if complete and not usual.settings.model_fields_set and bytes_needed(scan, usual.spec) > memory.available():
        name, spec = registry.find("fdk")
        why = f"the scan has views enough for it, and {usual.name} would not fit in memory"
        return Request(name, spec, usual.scan_settings, spec.settings()), why
    return usual, "it gives the best volume for the time in xct's benchmarks"


def _posed(source: inputs.Source, request: Request) -> tuple[inputs.Source, Request]:
    """A learned method knows its objects one way up, and by default from the front and the side."""
    asked = request.scan_settings
    if not (request.spec.from_pictures and isinstance(found := inputs.find(source, asked)[0], Volume)):
        return source, request
    settings = asked.model_copy(update={"views": asked.views or 2, "arc": asked.arc or 180})
    return upright(found), request._replace(scan_settings=settings)


def check_room(scan: Scan, request: Request, device: torch.device) -> None:
    needed, job = bytes_needed(scan, request.spec), f"{request.name} on {scan.grid}"
    if device.type == "cuda":
        devices.require(device, needed, job)
        needed = bytes_needed(scan, replace(request.spec, volumes=0, images=2))
    memory.require(needed, job, "Choose a coarser grid with --size, or fewer --views.")


def _reconstruct(
    scan: Scan, request: Request, label: str, progress: Progress, device: torch.device, together: bool, started: float
) -> run.Run:
    name, spec = request.name, request.spec
    for note in (*scan.notes, f"{name}: {scan.geometry} to {scan.grid}{f', on {device}' * (device.type != 'cpu')}."):
        progress.note(note)

    loaded = time.perf_counter()
    with on_interrupt(progress.interrupt), sharing.together(progress) if together else nullcontext(progress) as heeded:
        result = solve(scan, spec, request.settings, heeded, device)
    solved, interrupted = time.perf_counter(), heeded.stopped

    with on_interrupt(progress.stop):  # the work is done, and keeping it takes a moment
        if not np.isfinite(result.values).all():
            raise XctError(f"{name} diverged to NaN. Go back to its default settings.")
        for note in result.notes:
            progress.note(note)
        volume = Volume(result.values, scan.grid, scan.reference.placement if scan.reference else np.eye(4))
        scores, shown = judge(scan, name, result)
        record = {
            "method": name,
            "input": label,
            **({"generated": True} if spec.from_pictures or result.details.get("generated_start") else {}),
            "views": len(scan.geometry),
            "grid": asdict(scan.grid),
            "notes": [*scan.notes, *result.notes],
            "interrupted": interrupted,
            "scores": scores.pop(name),
            "other_scores": scores,
            "peak": scan.reference and scan.reference.full_scale,
            "seconds": {"load": loaded - started, "solve": solved - loaded, "score": time.perf_counter() - solved},
            "details": result.details,
            "world_size": ranks.size() if together else 1,
            **machine(device),
        }
        text, picture = recipes.dumps(name, request.scan_settings, request.settings), preview.draw(shown, scan.grid)
        finished = run.Run(volume, record, text, picture, result.model, result.stages)
        finished.maps, finished.geometry = result.maps, scan.geometry
        finished.report = report.page(finished, scan, result.curves, within_grid(scan, result), progress.note)
    return finished


def recon(
    method: str | None = None,
    source: inputs.Source | Sequence[str | Path] = None,
    *,
    output: str | Path | None = None,
    overwrite: bool = False,
    recipe: str | Path | None = None,
    progress: Progress | None = None,
    device: str = "auto",
    together: bool = False,
    **settings: Any,
) -> run.Run:
    """Reconstruct a scan. Ctrl-C ends the work early and returns the result so far, marked `interrupted`.

    Args:
        method: A name from `xct.methods()`. None takes the recipe's, or else the best for the scan.
        source: A scan, a volume to simulate a scan of, or the path of either. None is the built-in phantom. A learned
            method also takes a list of radiographs.
        output: A folder for the run. None writes nothing.
        recipe: The name of one of the method's recipes, or a TOML file.
        device: "auto", "cpu", "cuda" or "cuda:N".
        together: Share the work with the ranks that were launched with this one. All must call; the first writes.
        settings: Those of the scan, such as `views` and `size`, and the method's own. They override the recipe.
    """
    started, progress = time.perf_counter(), progress or Progress()
    request = resolve(method, recipe, settings)
    device = request.spec.device_for(device)
    place = ranks.join(device) if together else devices.choose(device)
    together = together and ranks.size() > 1
    if place.type == "cuda" and not request.spec.cuda:
        raise XctError(f"{request.name} runs only on the CPU. Leave out --device.")
    if together and not request.spec.shared:
        raise XctError(f"{request.name} cannot share a scan among ranks. Run it in one process, or give several scans.")

    given: list[Any] = list(source) if isinstance(source, list | tuple) else [source]

    def check_output(needed: float = 0) -> None:
        def check() -> None:
            if output is not None:
                for one in given:
                    spare_input(one, run.files_in(Path(output)))
                run.check_free(Path(output), overwrite, needed)

        ranks.on_first(check) if together else check()

    check_output()
    if request.spec.from_pictures and generate.are_pictures(source):
        generate.refuse_scan_settings(request.scan_settings)
        paths = [Path(path) for path in given]
        finished = generate.generate(request.name, request.spec, paths, request.settings, progress, place)
    else:
        if len(given) != 1:
            raise XctError(f"{request.name} takes one scan, and {len(given)} inputs were given. Use xct.recon_many.")
        label, (posed, request) = inputs.label(given[0]), _posed(given[0], request)
        scan = inputs.prepare(posed, request.scan_settings)
        if not (method or together or registry.find_recipe(recipe, None).method):
            request, why = _best_for(scan, request)
            scan = scan.but(f"Chose {request.name}: {why}.")
        check_room(scan, request, place)
        check_output(needed=9 * scan.grid.voxels)
        if together:
            ranks.agree([str(scan.geometry), str(scan.grid), request.settings.model_dump(mode="json")], "their scans")
        finished = _reconstruct(scan, request, label, progress, place, together, started)
    if output is not None and not (together and ranks.rank()):
        with on_interrupt(progress.stop):
            _save(finished, Path(output).expanduser(), overwrite)
    return finished


def _save(finished: run.Run, folder: Path, overwrite: bool) -> None:
    """If another run took the folder meanwhile, save beside it."""
    try:
        run.check_free(folder, overwrite)
    except XctError:
        folder = run.fresh_folder(folder.absolute())
    finished.save(folder, overwrite)
