"""The corrections, one module to each. `chain` applies them in order; each can also be called alone.

A step takes a `Scan` and returns a new one, with a note on what it did. Only the flat-field correction takes arrays,
since a `Scan` holds line integrals already.
"""

from xct.preprocess.air_level import subtract_air_level
from xct.preprocess.bad_pixels import fill_bad_pixels
from xct.preprocess.beam_drift import correct_beam_drift
from xct.preprocess.binning import bin_detector
from xct.preprocess.blank_views import drop_blank_views
from xct.preprocess.calibration.correction import calibrate, straighten_detector
from xct.preprocess.centre_of_rotation.correction import find_centre_of_rotation, set_centre_of_rotation
from xct.preprocess.flat_field import correct_flat_field
from xct.preprocess.outliers import remove_outliers
from xct.preprocess.region_of_interest import select_region, select_slice
from xct.preprocess.repeated_view import drop_repeated_view
from xct.preprocess.rings import suppress_rings
from xct.preprocess.truncation.background import correct_truncation

__all__ = [
    "bin_detector",
    "calibrate",
    "correct_beam_drift",
    "correct_flat_field",
    "correct_truncation",
    "drop_blank_views",
    "drop_repeated_view",
    "fill_bad_pixels",
    "find_centre_of_rotation",
    "remove_outliers",
    "select_region",
    "select_slice",
    "set_centre_of_rotation",
    "straighten_detector",
    "subtract_air_level",
    "suppress_rings",
]
