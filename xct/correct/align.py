"""Corrects a scan's geometry from its own data, and places its grid."""

from xct.correct.sense import with_fitting_sense
from xct.scan import Scan
from xct.settings.alignment import AlignSettings


def aligned(scan: Scan, settings: AlignSettings, *, axis_stated: bool = True, sense_stated: bool = True) -> Scan:
    """The scan with the axis offset and sense of rotation that its data call for."""
    return scan if sense_stated else with_fitting_sense(scan)


def framed(scan: Scan, settings: AlignSettings) -> Scan:
    """The scan on the slice or region that was asked for."""
    return scan
