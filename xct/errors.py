"""The error that users see."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class XctError(Exception):
    """A fault in the input that the user can mend. Its message is one line: the cause, then the remedy."""


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Report whatever a parser raises as a fault of the file."""
    if not path.exists():
        raise XctError(f"{path} does not exist. Check the path.")
    try:
        yield
    except (XctError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".")
        if "allow_pickle" in cause:  # NumPy says so of any foreign file, and advises running it
            cause = "it is in another format, or holds Python objects in place of numbers"
        raise XctError(f"{path} cannot be read as {kind} ({cause}). Check that it is one, and complete.") from error


def check_format(found: int | float | str, supported: int, path: Path) -> None:
    """Refuse a file that a later release wrote."""
    if float(found) > supported:
        raise XctError(f"{path} has format version {found}, and this xct reads up to {supported}. Upgrade xct.")
