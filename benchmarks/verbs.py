"""Times each verb through the command line and the Python API, on a small and a large input. Prints Markdown."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import xct

XCT = [sys.executable, "-m", "xct"]
BARE = [sys.executable, "-c", "import typer; typer.run(lambda name='': None)", "--help"]
SIZES = {"small": 48, "large": 224}
GROWTH = {
    "recon tv --quality draft --size 96 --views N": ("views", 20, 200),
    "recon tv --quality draft --size N": ("voxels", 104, 224),
    "train x2ct-gan phantom:bags --recipe smoke --set data.cases=N": ("cases", 500, 5000),
}


def seconds(job: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def command(*words: object) -> Callable[[], object]:
    return partial(subprocess.run, [str(word) for word in words], check=True, capture_output=True)


def cost(words: str) -> tuple[str, str]:
    """The seconds and peak gigabytes of a whole command."""
    with tempfile.TemporaryDirectory() as folder:
        start, quiet = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        measured = ["/usr/bin/time", "-f%M", f"-o{folder}/kb", *XCT, *words.split(), "-o", f"{folder}/out"]
        subprocess.run(measured, check=True, **quiet)
        return f"{time.perf_counter() - start:.1f}", f"{int(Path(folder, 'kb').read_text()) / 1e6:.2f}"


def jobs(size: int) -> dict[str, tuple[str, list[str], dict[str, Any]]]:
    """Each verb's arguments and options. Later ones read what earlier ones wrote."""
    training = {"recipe": "smoke", "output": "model"}
    return {
        "simulate": ("simulate", ["phantom:plant"], {"size": size, "views": 40, "output": "scan"}),
        "info": ("info", ["scan"], {}),
        "prep": ("prep", ["scan"], {"output": "scan.npz"}),
        "recon fdk": ("recon", ["fdk", "scan.npz"], {"output": "fdk"}),
        "recon tv": ("recon", ["tv", "scan.npz"], {"output": "run"}),
        "eval": ("eval", ["run", "scan"], {}),
        "export": ("export", ["run"], {"output": "volume.nii.gz"}),
        "render": ("render", ["run"], {"output": "views"}),
        **({"train": ("train", ["vq-diffusion", "phantom:bags"], training)} if size == SIZES["small"] else {}),
    }


def main() -> None:
    ours, bare = seconds(command(*XCT, "--help"), 5), seconds(command(*BARE), 5)
    print(f"`xct --help` takes {ours:.2f} s, {ours / bare:.1f} times a bare Typer app's.\n")
    cells: dict[str, list[str]] = {}
    for size in SIZES.values():
        for through in ("CLI", "API"):
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                for name, (verb, words, options) in jobs(size).items():
                    flags = [f"--{key}={value}" for key, value in options.items()]
                    job = command(*XCT, verb, *words, *flags)
                    job = job if through == "CLI" else partial(getattr(xct, verb), *words, **options)
                    cells.setdefault(name, []).append(f"{seconds(job):.2f}")
                os.chdir("..")
    print("| Seconds |", *(f"{size}³, {through} |" for size in SIZES.values() for through in ("CLI", "API")))
    print("| --- " * 5 + "|")
    for name, row in cells.items():
        print(f"| `{name}` |", *(f"{cell} |" for cell in [*row, "", ""][:4]))
    print("\n| Job | Seconds | GB | Ten times the | Seconds | GB |", "| --- " * 6 + "|", sep="\n")
    for job, (what, *amounts) in GROWTH.items():
        costs = [" | ".join(cost(job.replace("N", str(amount)))) for amount in amounts]
        print(f"| `{job}`, N = {amounts[0]} | {costs[0]} | {what} | {costs[1]} |")


if __name__ == "__main__":
    main()
