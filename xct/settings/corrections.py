"""Switches for the corrections. Each has the name of its step in `xct.preprocess`."""

from xct.settings.base import Settings, flag


class CorrectionSettings(Settings):
    """Which corrections a scanner's files get. Truncation is corrected in any scan."""

    correct_flat_field: bool = flag(True, "Use the flat and dark fields. If not, air is taken from the edges.")
    fill_bad_pixels: bool = flag(True, "Fill dead, stuck and hot pixels from their neighbours.")
    remove_outliers: bool = flag(True, "Remove zingers and other outliers that show in one view alone.")
    drop_repeated_view: bool = flag(True, "Drop a last view that repeats the first.")
    drop_blank_views: bool = flag(True, "Drop views that were taken with the beam off.")
    subtract_air_level: bool = flag(True, "Make air at the detector's edges read 0.")
    correct_beam_drift: bool = flag(True, "Even out the beam's intensity from view to view.")
    correct_truncation: bool = flag(True, "Allow for matter outside the grid, or beyond the detector's sides.")
