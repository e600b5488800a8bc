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


class AsdPocsSettings(Settings):
    rounds: int = flag(10, "Rounds of one SART sweep and some descent on the total variation.", ge=1)
    tv_steps: int = Field(20, ge=0, description="Descent steps in a round.")
    alpha: float = Field(0.002, gt=0, description="First descent step, relative to the first sweep's change.")
    alpha_reduction: float = Field(0.95, gt=0, le=1, description="Shrinks the step when descent outweighs the sweep.")
    max_ratio: float = Field(0.94, gt=0, description="Descent's change over the sweep's, above which it shrinks.")
    tolerance: float = Field(0.15, ge=0, description="Acceptable misfit, relative to FDK's.")
