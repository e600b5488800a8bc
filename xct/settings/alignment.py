"""What a user can say about the axis, and about the part of the object to reconstruct."""

from xct.method import Settings


class AlignSettings(Settings):
    """How a scan's geometry is corrected, and where its grid lies."""
