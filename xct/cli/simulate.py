"""`xct simulate`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from xct.cli import options


def command(
    output: Annotated[Path, Option("-o", "--output", help="Folder for the scan.")],
    volume: Annotated[str | None, Argument(help="A volume file, or phantom:head, part, plant or vessels.")] = None,
    views: options.Views = None,
    size: options.Size = None,
    photons: options.Photons = None,
    beam: Annotated[Literal["cone", "parallel"], Option(help="Shape of the beam.")] = "cone",
    arc: Annotated[float, Option(help="Degrees over which the views are spread.")] = 360.0,
    flaws: Annotated[
        str, Option(help="Flaws to add: all, or some of jitter,drift,roll,arc,hardening,scatter,rings,zingers.")
    ] = "",
    noise_seed: Annotated[int, Option(help="Seed of the noise.")] = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Make a noisy scan of a volume."""
    from xct.api.simulate import simulate

    settings = {"views": views, "size": size, "photons": photons, "noise_seed": noise_seed}
    scan = simulate(volume, output=output, overwrite=overwrite, beam=beam, arc=arc, flaws=flaws, **settings)
    print(*scan.notes, f"Wrote {scan.geometry} to {output}", sep="\n")
