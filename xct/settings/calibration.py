"""A scanner's flaws. Each is measured from the scan unless it is given, and 0 turns it off."""

from xct.settings.base import Settings, flag


class CalibrationSettings(Settings):
    calibrate: bool | None = flag(
        None, "Measure the flaws below, unless they are given. Default: in a scanner's files."
    )
    align_views: bool = flag(True, "Measure and undo each view's shift: jitter, drift and slips.")
    roll: float | None = flag(None, "Detector roll, in degrees.", ge=-45, le=45)
    tilt: float | None = flag(None, "Tilt of the axis of rotation along the beam, in degrees.", ge=-20, le=20)
    arc_error: float | None = flag(None, "Per cent by which the stage turned further than stated.", ge=-50, le=50)
    hardening: float | None = flag(None, "Beam hardening: this times p² is added to a line integral p.", ge=0, le=100)
    scatter: float | None = flag(None, "Share of the attenuated photons that reach the detector.", ge=0, le=10)
    dark_level: float | None = flag(None, "What remains of the dark field, as a share of the open beam.", ge=0, lt=1)

    @property
    def states_a_flaw(self) -> bool:
        return any((self.roll, self.tilt, self.arc_error, self.hardening, self.scatter, self.dark_level))
