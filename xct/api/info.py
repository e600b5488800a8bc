"""What xct makes of a file, and of this machine."""

from pathlib import Path
from typing import Any

import numpy as np

from xct import run
from xct.api import inputs, machine
from xct.geometry import dot, norm
from xct.scan import Scan, arc


def _describe_scan(scan: Scan) -> dict[str, Any]:
    geometry = scan.geometry
    along, closed = arc(geometry.angles)
    distances = {
        "source_to_axis_mm": norm(geometry.source[:, :2]),
        "source_to_detector_mm": dot(geometry.beam, geometry.normal),
    }
    return {
        "kind": "scan",
        "geometry": str(geometry),
        "arc_degrees": 360.0 if closed else float(np.degrees(along.max())),
        **({} if geometry.is_parallel else {key: float(np.median(values)) for key, values in distances.items()}),
        "pixel_mm": [float(norm(geometry.u[0])), float(norm(geometry.v[0]))],
        "range": [float(scan.projections.min()), float(scan.projections.max())],
        "grid": str(scan.grid),
        "reference": scan.reference is not None,
        "test_views": len(scan.unused.geometry) if scan.unused else 0,
        "notes": list(scan.notes),
    }


def info(source: inputs.Source = None) -> dict[str, Any]:
    """Describe a scan, a volume or a run folder; or, given nothing, this machine."""
    if source is None:
        return machine.describe()
    if isinstance(source, str | Path) and (Path(source) / run.RECORD).exists():
        return {"kind": "run", **run.read_record(Path(source))}
    found = inputs.load(source)
    if isinstance(found, Scan):
        return _describe_scan(found)
    return {
        "kind": "volume",
        "grid": str(found.grid),
        "range": [float(found.values.min()), float(found.values.max())],
        "values": "Hounsfield units" if inputs.is_hounsfield(found) else "attenuation in 1/mm",
    }
