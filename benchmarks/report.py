"""Prints the results of `compare.py` as Markdown tables, and plots quality against time."""

import argparse
import json
from pathlib import Path
from statistics import mean
from typing import Any

from compare import JOBS, PEERS, SUITES, VOLUMES
from matplotlib.figure import Figure

Results = dict[tuple[str, str], dict[str, Any]]
SERIES = {
    "tv": ("tv first", "tv draft", "tv", "tv best"),
    "r2gs": ("r2gs draft", "r2gs", "r2gs best"),
    **{name: (name,) for name in ("gaussians", "paper", "asd-pocs", "sart", "fdk", *PEERS)},
}


def table(header: list[str], rows: list[list[str]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(cells), "|")
    print()


def cell(result: dict[str, Any] | None, timed: bool = True) -> str:
    if result is None:
        return ""
    time = f" / {result['solve']:.{2 if result['solve'] < 1 else 1 if result['solve'] < 100 else 0}f} s"
    return f"{result['psnr']:.2f} / {result['ssim']:.3f}{time if timed else ''}"


def main_table(results: Results) -> None:
    rows = []
    for job in JOBS:
        found = [results.get((f"{name}-25", job)) for name in VOLUMES]
        present = [result for result in found if result]
        whole = len(present) == len(found)
        average = {key: mean(result[key] for result in present) for key in ("psnr", "ssim", "solve")} if whole else None
        rows.append([f"`{JOBS[job]}`", *map(cell, found), cell(average)])
    table(["`xct recon`", *VOLUMES, "Mean"], rows)


def command_table(results: Results, scene: str) -> None:
    found = {job: results[scene, job] for job in (*PEERS, *JOBS) if "wall" in results.get((scene, job), {})}
    rows = [[job, cell(result), f"{result['wall']:.1f} s", f"{result['gb']:.2f} GB"] for job, result in found.items()]
    table([scene, "PSNR / SSIM / solve", "Whole command", "Peak memory"], rows)


def scene_table(results: Results, suites: list[str]) -> None:
    scenes = dict.fromkeys(scene for suite in suites for scene, _ in SUITES[suite])
    jobs = ("paper", "r2gs")
    rows = [[scene, *(cell(results.get((scene, job)), job != "paper") for job in jobs)] for scene in scenes]
    table(["Scene", *jobs], rows)


def walnut_table(results: Results) -> None:
    found = {pair: results[pair] for pair in SUITES["walnut"] if pair in results}
    rows = [
        [*pair, cell(result, pair[1] != "paper"), f"{result['unused_view_psnr']:.2f}"] for pair, result in found.items()
    ]
    table(["Scan", "Job", "Against FDK of all views", "PSNR of unused views"], rows)


def plot(results: Results, path: Path) -> None:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.add_subplot(
        xscale="log", xlabel="Solve time (s)", ylabel="PSNR (dB)", title="Chest, 256³ from 25 views"
    )
    for name, jobs in SERIES.items():
        points = [(result["solve"], result["psnr"]) for job in jobs if (result := results.get(("chest-25", job)))]
        if points:
            colour = "grey" if name in PEERS else {"tv": "C0", "r2gs": "C1"}.get(name, "C2")
            axes.plot(*zip(*points, strict=True), "o-", color=colour)
            axes.annotate(name, points[0], (0, -14), textcoords="offset points", ha="center", color=colour)
    axes.margins(0.08)
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder that compare.py wrote")
    out = parser.parse_args().out
    results = {(row["scene"], row["job"]): row for row in map(json.loads, (out / "results.jsonl").open())}
    main_table(results)
    for scene in ("chest-25", "skull-25", "chest-512"):
        command_table(results, scene)
    scene_table(results, ["views", "phantoms"])
    walnut_table(results)
    plot(results, out / "quality-time.png")


if __name__ == "__main__":
    main()
