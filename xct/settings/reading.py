"""What a user can say about a scanner's files."""

from xct.method import Settings


class ReadSettings(Settings):
    """How files become line integrals with a geometry."""
