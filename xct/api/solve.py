"""Runs a method on a scan, and scores what it returns."""

import numpy as np
import torch

from xct import devices, metrics
from xct.method import MethodSpec, Reconstruction, Settings
from xct.progress import Progress
from xct.scan import Scan
from xct.solvers.fdk import fdk, is_circular


def bytes_needed(scan: Scan, spec: MethodSpec) -> float:
    # Scoring and saving hold the result, FDK's and two copies, whatever the method needed.
    return 4 * (max(spec.volumes, 4) * scan.grid.voxels + spec.images * scan.projections.size)


def solve(scan: Scan, spec: MethodSpec, settings: Settings, progress: Progress, device: torch.device) -> Reconstruction:
    """The method sees neither the reference nor the unused views."""
    with devices.using(device if spec.cuda else devices.CPU):
        return spec.reconstruct(Scan(scan.projections, scan.geometry, scan.grid), settings, progress)


def judge(scan: Scan, name: str, result: Reconstruction) -> tuple[dict[str, dict[str, float]], dict[str, np.ndarray]]:
    """Scores of the result, its stages and FDK, by name; and the volumes to show, by caption."""
    volumes = {name: result.values, **result.stages}
    if name != "fdk" and is_circular(scan.geometry):
        volumes["fdk"] = fdk(scan).numpy()
    scores = {key: metrics.score(scan, values) for key, values in volumes.items()}
    shown = {
        key + (f"   {scores[key]['psnr']:.1f} dB" if "psnr" in scores[key] else ""): values
        for key, values in volumes.items()
        if key not in result.stages
    }
    return scores, shown | ({"reference": scan.reference.values} if scan.reference else {})
