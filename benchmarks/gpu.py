"""Runs the GPU tests, then again under compute-sanitizer, then times the GPU. Prints Markdown."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import xct
from xct.progress import Progress

TESTS = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", str(Path(__file__).parents[1] / "tests")]


class StepTimer(Progress):
    """Times the Gaussians' fit alone, density control included."""

    def advance(self, stage: str, done: int, total: int) -> None:
        if stage == "Fitting Gaussians" and done in (0, total):
            torch.cuda.synchronize(torch.device("cuda"))
            self.seconds = time.perf_counter() - (self.seconds if done else 0)


def rows(volume: str, size: int, steps: int) -> Iterator[list[str]]:
    cases: list[tuple[str, int, dict[str, Any]]] = [
        ("r2gs", 25, {"recipe": "paper", "steps": steps}),
        ("r2gs", 25, {"quality": "draft"}),
        ("r2gs", 25, {}),
        ("r2gs", 75, {}),
        ("tv", 25, {}),
        ("tv", 75, {}),
    ]
    xct.recon("r2gs", volume, size=min(size, 32), quality="draft", steps=3, device="cuda")  # compiles and loads
    for method, views, settings in cases:
        with tempfile.TemporaryDirectory() as folder:
            scan, timer = xct.simulate(volume, size=size, views=views, output=f"{folder}/scan"), StepTimer()
            run = xct.recon(method, scan, device="cuda", progress=timer, **settings)
            flags = [f"--{key}={value}" for key, value in settings.items()]
            command = [sys.executable, "-m", "xct", "recon", method, f"{folder}/scan", *flags, "-o", f"{folder}/run"]
            started = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            whole = time.perf_counter() - started
        taken = run.record["details"].get("steps")
        step = f"{1e3 * timer.seconds / taken:.2f} ms" if taken else ""
        seconds = [f"{value:.2f} s" for value in (run.record["seconds"]["solve"], whole)]
        yield [f"`{' '.join([method, *flags])}`", str(views), f"{run.scores['psnr']:.2f} dB", step, *seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("volume", nargs="?", default="phantom", help="A CT volume to simulate scans of.")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=10_000, help="Of the published recipe.")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("torch sees no CUDA device.")
    subprocess.run(TESTS, check=True)
    if sanitizer := shutil.which("compute-sanitizer"):
        for tool in ("memcheck", "racecheck"):
            chosen = ["-k", "twin or auto_takes"]
            subprocess.run([sanitizer, "--tool", tool, "--error-exitcode", "1", *TESTS, *chosen], check=True)
    else:
        print("compute-sanitizer is not on PATH, and was not run.")
    print(f"\n{torch.cuda.get_device_name()}, torch {torch.__version__}, {arguments.size} voxels a side.\n")
    print("| Method | Views | PSNR | A step | Solve | Whole command |", "| --- " * 6 + "|", sep="\n")
    for row in rows(arguments.volume, arguments.size, arguments.steps):
        print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
