"""How a training set is prepared. Importing this loads no torch."""

from typing import Literal

from pydantic import Field

from xct.method import Settings


class DataSettings(Settings):
    size: int = Field(default=32, ge=8, le=512, description="Voxels along each side of the cube.")
    views: Literal[1, 2, 4, 8] = Field(default=2, description="Views of each case, spread over half a turn.")
    view_size: int | None = Field(
        default=None, ge=8, le=2048, description="Pixels along each side of a view. Default: size."
    )
    source_distance: float | None = Field(
        default=None, ge=1, description="From the source to the axis, in sides of the cube. Default: a parallel beam."
    )
    full_scale: float | None = Field(
        default=None,
        gt=0,
        description="The attenuation that becomes 1, in 1/mm. Default: chosen from the training cases.",
    )
    cases: int | None = Field(
        default=None,
        ge=3,
        le=1_000_000,
        description="Use no more cases than this. Default: all files, or 1000 phantoms.",
    )
    seed: int = Field(default=0, ge=0, description="Which phantoms are generated.")
