"""Stage 5: makes a run of a solution and stores it; elsewhere if its own folder fails, as a solve can take hours."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from xct import run as runs
from xct.errors import XctError
from xct.io import detect
from xct.method import MethodSpec, Settings
from xct.outputs import Claim, WriteError, free_path
from xct.pipeline.machine_facts import record_machine
from xct.pipeline.solve import Solution
from xct.presentation import preview
from xct.progress import Progress, on_interrupt
from xct.run import Run
from xct.volume import Grid

# Of the report and the small files, which take about a byte a voxel between these
_LEAST_REPORT_BYTES = 300_000
_MOST_REPORT_BYTES = 7_000_000


def make_run(solution: Solution, input_name: str, views: int, load_seconds: float, world_size: int) -> Run:
    """A run with no scores or report yet."""
    result = solution.result
    scan = solution.scan
    record: dict[str, Any] = {"method": solution.request.name, "input": input_name}
    if solution.is_generated:
        record["generated"] = True
    record |= {"views": views, "grid": asdict(solution.grid)}
    if scan and scan.whole:
        record["whole_grid"] = asdict(scan.whole)
    if scan and scan.calibration:
        record["calibration"] = scan.calibration
    record |= {
        "notes": solution.notes,
        "interrupted": solution.interrupted,
        "scores": {},
        "other_scores": {},
        "peak": scan.reference.full_scale if scan and scan.reference else None,
        "seconds": {"load": load_seconds, "solve": solution.seconds, "score": 0.0},
        "details": result.details,
        "world_size": world_size,
        **record_machine(solution.device),
    }
    panels = {record["method"]: result.values} if scan else {"generated, not measured": result.values, **result.maps}
    return Run(
        solution.volume,
        record,
        solution.request.recipe(),
        preview.draw(panels, solution.grid),
        result.model,
        result.stages,
        maps=result.maps,
        geometry=scan.geometry if scan else None,
    )


def claim_folder(folder: str | Path, overwrite: bool, sources: Sequence[object], settings: Settings) -> Claim:
    """A folder for a run, in which it replaces nothing that it reads: its sources, or a run that a setting names."""
    inputs = _as_paths(sources)
    named = _as_paths(list(settings.model_dump(exclude_defaults=True).values()))
    # A run that shares its folder with the scan that is read is not itself read.
    maybe_runs = [*named, *(path for path in inputs if not detect.holds_input(path))]
    return Claim(folder, runs.KIND, overwrite, [*inputs, *named, *(path / runs.VOLUME for path in maybe_runs)])


def _as_paths(values: Sequence[object]) -> list[Path]:
    return [Path(value).expanduser() for value in values if isinstance(value, str | Path) and value]


def bytes_to_store(grid: Grid, spec: MethodSpec) -> float:
    volumes = 1
    if spec.from_pictures:
        volumes += 2  # the generated volume, and an uncertainty
    elif spec.field:
        volumes += 1  # the field's own
    return 4 * volumes * grid.voxels + min(_LEAST_REPORT_BYTES + grid.voxels, _MOST_REPORT_BYTES)


def store_run(run: Run, claim: Claim, progress: Progress, aside_if_interrupted: bool = False) -> None:
    """A run that was cut short never replaces a finished one. `run.folder` says where it went."""
    with on_interrupt(progress.stop):
        try:
            if run.interrupted and (aside_if_interrupted or _holds_finished_run(claim)):
                claim = _claim_beside(claim.path)
            run.save_to(claim, progress.note)
        except WriteError as error:
            _rescue(run)
            if run.folder is None:
                raise
            raise WriteError(f"{error} The finished run is in {run.folder}: move it from there.") from error


def _holds_finished_run(claim: Claim) -> bool:
    with suppress(XctError):
        return bool(claim.replaced) and not runs.read_record(claim.path).get("interrupted")
    return True


def _claim_beside(folder: Path) -> Claim:
    if folder.name in ("", ".."):
        folder = folder.resolve()
    return Claim(free_path(folder.with_name(f"{folder.name}-interrupted")), runs.KIND)


def _refuges(name: str) -> Iterator[Path]:
    yield free_path(Path("xct-runs", name))
    yield Path(tempfile.mkdtemp(prefix=f"xct-{name}-"))


def _rescue(run: Run) -> None:
    """Save a run in the first place that takes it."""
    with suppress(OSError):
        for refuge in _refuges(f"rescued-{run.record['method']}"):
            with suppress(XctError):
                run.save(refuge)
                return
