"""A folder of cases, at any depth. Its subfolders or lists may give the splits."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from xct.datasets import x2ct
from xct.datasets.splits import Case, Entry, Split
from xct.errors import XctError, reading
from xct.io import radiograph, text
from xct.io.scans import r2
from xct.io.volumes import binvox, dicom, readers

# A .dcm file is one slice of a series, whose folder is the case.
_VOLUME_SUFFIXES = tuple(suffix for suffix in dict.fromkeys([*readers.SUFFIXES, ".binvox"]) if suffix != ".dcm")
_SPLIT_WORDS: dict[str, Split] = {  # a case that is named twice takes the later one
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def list_entries(root: Path) -> list[Entry]:
    names = {path: _case_name(path, root) for path in _find_cases(root, set())}
    if not names:
        raise XctError(
            f"{root} holds no volumes. Fill it with DICOM series, X2CT cases or {', '.join(_VOLUME_SUFFIXES)} files."
        )
    splits = _read_given_splits(root, names)

    x2ct_paths = [path for path in names if path.is_file() and x2ct.is_case(path)]
    layout = x2ct.find_layout(x2ct_paths)
    read_case = {path: partial(_read_case, path) for path in names}
    read_case |= {path: partial(x2ct.read, path, layout) for path in x2ct_paths}
    return [Entry(name, read_case[path], splits.get(path)) for path, name in names.items()]


def _find_cases(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Files and folders that are one case each. Links are followed, once."""
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    if _is_scan_folder(folder) or _is_run_folder(folder):
        yield folder
        return

    with reading(folder, "a folder"):
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    if dicom.has_slices(folder):
        yield folder
        if (folder / "DICOMDIR").exists():  # its subfolders belong to it
            return
    for path in paths:
        if path.is_dir():
            yield from _find_cases(path, visited)
        elif x2ct.is_case(path) or _is_volume_file(path):
            yield path


def _is_volume_file(path: Path) -> bool:
    return path.name.lower().endswith(_VOLUME_SUFFIXES) and not radiograph.is_picture(path)


def _is_scan_folder(path: Path) -> bool:
    return (path / r2.INDEX).exists()


def _is_run_folder(path: Path) -> bool:
    return (path / "run.json").exists() and (path / "volume.nrrd").exists()


def _case_name(path: Path, root: Path) -> str:
    """Its path without the suffix, so that a case keeps its split when it is saved in another format."""
    name = path.relative_to(root).as_posix()
    for suffix in (*_VOLUME_SUFFIXES, *x2ct.SUFFIXES):
        if name.lower().endswith(suffix):
            return name[: -len(suffix)]
    return name


def _read_case(path: Path) -> Case:
    if path.suffix.lower() == ".binvox":
        return Case(binvox.read(path))
    if _is_scan_folder(path):
        reference = r2.read(path).reference
        if not reference:
            raise XctError(f"{path} is a scan with no true volume. Reconstruct it first, or move it out of the data.")
        return Case(reference)
    if _is_run_folder(path):
        return Case(readers.read(path / "volume.nrrd"))
    return Case(readers.read(path))


def _read_given_splits(root: Path, names: dict[Path, str]) -> dict[Path, Split]:
    """From subfolders named for a split, and lists such as test.txt. X2CT keeps those beside the folder."""
    path_parts = {path: {part.lower() for part in path.relative_to(root).parts} for path in names}
    splits: dict[Path, Split] = {}
    for word, split in _SPLIT_WORDS.items():
        paths = [path for path in names if word in path_parts[path]]
        for listing in (root / f"{word}.txt", root.resolve().parent / f"{word}.txt"):
            if listing.is_file():
                paths += _read_listing(listing, root, names)
                break
        splits |= dict.fromkeys(paths, split)
    return splits


def _read_listing(listing: Path, root: Path, names: dict[Path, str]) -> list[Path]:
    """A line may hold a case's name, its file's name or path, or the name of a folder that it lies in."""
    lines = text.read_text(listing).splitlines()
    listed = {Path(line.strip()).as_posix() for line in lines if line.strip()}

    paths = []
    for path, name in names.items():
        spellings = {name, *Path(name).parts, path.name, path.relative_to(root).as_posix()}
        if listed & spellings:
            paths.append(path)
    if listed and not paths and listing.parent == root:
        raise XctError(f"{listing} names none of the cases. Write a name such as {min(names.values())} on each line.")
    return paths
