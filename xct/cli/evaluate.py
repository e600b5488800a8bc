"""`xct eval`."""

from typing import Annotated

from typer import Argument, Option

from xct.cli import options


def command(
    volume: Annotated[str, Argument(help="A run folder or a volume file.")],
    reference: Annotated[str, Argument(help="A volume file, a run folder, or a scan that has a reference.")],
    peak: Annotated[float | None, Option(help="Full scale (default: the reference's maximum; 1 for R² data).")] = None,
    as_json: options.Json = False,
) -> None:
    """Score a volume against a reference: PSNR and SSIM."""
    from xct.api.evaluate import eval
    from xct.cli.display import show_facts

    show_facts(eval(volume, reference, peak=peak), as_json)
