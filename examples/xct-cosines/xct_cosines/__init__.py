"""An example of an xct plugin. Every xct command imports this module, so it loads no torch."""

from pydantic import Field

from xct.method import MethodSpec, Settings, flag


class CosineSettings(Settings):
    waves: int = flag(12, "Cosines along each axis.", ge=1)
    rounds: int = Field(20, ge=1, description="Rounds of steepest descent.")


METHOD = MethodSpec(
    summary="Fits a few cosines to the views. Blurred, and meant as an example.",
    settings=CosineSettings,
    run="xct_cosines.fit:reconstruct",
    recipes="xct_cosines:recipes",
    limits=("Nothing finer than its shortest cosine is shown.",),
)
