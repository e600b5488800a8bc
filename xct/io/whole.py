"""Writes files so that they appear whole or not at all."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from xct.errors import XctError


def check_writable(folder: Path, needed: float) -> None:
    """Raise unless `needed` bytes can be written in a folder, which need not exist yet."""
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise XctError(f"Cannot write in {nearest} ({error.strerror}). Choose another folder with -o.") from None
    if shutil.disk_usage(nearest).free < needed:
        raise XctError(f"{nearest} has less than the {needed / 1e9:.2f} GB that the result needs. Free some space.")


@contextmanager
def staged(folder: Path, last: str) -> Iterator[Path]:
    """Yield an empty folder. If all goes well, its files then move into `folder`, the one named `last` last."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        stage = Path(name)
        yield stage
        for path in sorted((path for path in stage.rglob("*") if path.is_file()), key=lambda path: path.name == last):
            target = folder / path.relative_to(stage)
            target.parent.mkdir(exist_ok=True)
            path.replace(target)


def spare_input(source: object, replaced: Iterable[Path]) -> None:
    """Raise if the file that a job reads is among those that it would replace."""
    if isinstance(source, str | Path) and (path := Path(source).expanduser()).exists():
        for other in replaced:
            if other.exists() and any(read.exists() and other.samefile(read) for read in (path, path / "volume.nrrd")):
                raise XctError(f"The result would replace the input {other}. Choose another folder with -o.")


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path of the same name to make a file or folder at. If all goes well, it then takes `target`'s place."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as name:
        made, earlier = Path(name, target.name), Path(name, f"{target.name}~")
        yield made
        try:
            if target.exists() and made.is_dir():
                target.rename(earlier)
            made.replace(target)
        finally:
            if earlier.exists() and not target.exists():
                earlier.rename(target)
