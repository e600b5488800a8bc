"""Exact scans of balls by a scanner with flaws. They share no code with the corrections."""

from dataclasses import replace

import numpy as np
import tifffile
from scipy.ndimage import gaussian_filter

from xct import Geometry, Scan

PHOTONS = 30_000
SCANNER = {"source_to_axis": 200, "source_to_detector": 300, "shape": (56, 64), "pixel": 1.2}
FLAGS = {"source_to_axis": 200, "source_to_detector": 300, "pixel_size": 1.2, "arc": 360}


def cone(views=30):
    angles = 2 * np.pi * np.arange(views) / views
    return Geometry.cone(angles, **SCANNER)


def specimen(seed=0):
    """Overlapping balls of one material, with pores: each one's centre and radius in mm, and attenuation in 1/mm."""
    rng = np.random.default_rng(seed)
    lumps = [(rng.uniform(-7.5, 7.5, 3), rng.uniform(5, 9), 0.04) for _ in range(7)]
    pores = [(centre + rng.uniform(-1, 1, 3), 2.5, -0.04) for centre, _, _ in lumps[:4]]
    return lumps + pores


def project(balls, geometry):
    on_ray, direction = geometry.rays()
    images = np.zeros(geometry.shape)
    for centre, radius, attenuation in balls:
        miss = np.linalg.norm(np.cross(np.subtract(centre, on_ray), direction), axis=-1)
        images += 2 * attenuation * np.sqrt(np.maximum(radius**2 - miss**2, 0))
    return images


def blurred(images):
    """As a detector does, which keeps sharp edges from aliasing."""
    return gaussian_filter(images, (0, 0.6, 0.6))


def jitter(geometry, seed=0):
    """Shifts [view, 2] in pixels, without the part that would only move the object."""
    shifts = np.random.default_rng(seed).normal(0, 0.6, (len(geometry), 2))
    basis = np.stack([np.cos(geometry.angles), np.sin(geometry.angles)], 1)
    shifts[:, 0] -= basis @ np.linalg.lstsq(basis, shifts[:, 0])[0]
    return shifts - shifts.mean(0)


def shifted(geometry, shifts):
    return replace(geometry, center=geometry.center + shifts[:, :1] * geometry.u + shifts[:, 1:] * geometry.v)


def rolled(geometry, degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return replace(geometry, u=cos * geometry.u + sin * geometry.v, v=cos * geometry.v - sin * geometry.u)


def hardened(images):
    """What a beam of three energies measures."""
    return -np.log(sum(share * np.exp(-factor * images) for share, factor in ((0.3, 1.9), (0.4, 0.85), (0.3, 0.3))))


def noisy(images, photons=PHOTONS, seed=0):
    return -np.log(np.maximum(np.random.default_rng(seed).poisson(photons * np.exp(-images)), 0.5) / photons)


def measure(balls, stated, actual=None):
    return Scan(noisy(blurred(project(balls, actual or stated))), stated)


def write_tiffs(folder, images):
    folder.mkdir()
    counts = np.rint(PHOTONS * np.exp(-images)).clip(0, 65535).astype(np.uint16)
    for number, image in enumerate(counts):
        tifffile.imwrite(folder / f"proj_{number:03d}.tif", image)
    tifffile.imwrite(folder / "flat_0.tif", np.full(counts.shape[1:], PHOTONS, np.uint16))
    tifffile.imwrite(folder / "dark_0.tif", np.zeros(counts.shape[1:], np.uint16))
    return folder


def error(images, truth):
    """Relative, after fitting one level, which a tube's spectrum leaves open."""
    gain = (images * truth).sum() / np.square(images).sum()
    return np.linalg.norm(gain * images - truth) / np.linalg.norm(truth)
