"""Settings of the classical methods."""

from typing import Literal

from pydantic import Field

from xct.method import Settings, flag


class FdkSettings(Settings):
    window: Literal["ramp", "shepp-logan", "cosine", "hann"] = flag("ramp", "Filter, from sharpest to smoothest.")


class SartSettings(Settings):
    sweeps: int = flag(20, "Passes over the views.", ge=1)
    relaxation: float = Field(1.0, gt=0, lt=2, description="Share of each correction that is applied.")
    order: Literal["spread", "angle"] = Field("spread", description="Visit far-apart views in turn, or neighbours.")
