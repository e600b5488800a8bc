"""A folder or stack of TIFFs from no particular scanner: which files are projections, flats and darks."""

import re
from itertools import chain, filterfalse
from pathlib import Path
from typing import NamedTuple

from xct.errors import XctError
from xct.io import tiffs
from xct.io.angle_files import read_angles, read_angles_of_files
from xct.io.listing import folder_of
from xct.io.scans import flat_files, flat_names, ordering
from xct.io.scans.description import Orbit, ScanDescription
from xct.io.volumes import tiff
from xct.settings.reading import ReadSettings

Series = list[Path]  # files whose names differ by a running number, or a single file

_FEWEST_VIEWS = 5  # fewer numbered files are more likely pictures or results
_RIVAL_LENGTH = 0.25  # of the longest series. A second one that is longer may be a scan too, so xct asks.
_PROJECTION_FOLDER = re.compile(r"proj\w*|radio\w*|tomo|raw|data|images", re.IGNORECASE)


class ScanFiles(NamedTuple):
    """The TIFFs at a path, by what they show.

    Attributes:
        fields: The files of "flats" and of "darks", where there are any.
        foreign: The flats and darks that are taken to be another scan's.
        strays: Those that are passed over, though they lie with the projections or are named like flats or darks.
    """

    projections: list[Path]
    fields: dict[str, list[Path]]
    foreign: list[Path]
    strays: list[Path]


def holds_tiffs(path: Path) -> bool:
    """Whether a path is a TIFF, or a folder with TIFFs in it or just below."""
    return bool(_find_series(path)) if path.is_dir() else tiffs.is_tiff(path)


def holds_series(folder: Path) -> bool:
    """Whether a folder has enough images in a series to be a scan or a volume's slices."""
    return any(_may_be_scan(series) and not _is_export(series) for series in _find_series(folder))


def describe(path: Path, settings: ReadSettings) -> ScanDescription:
    projections, fields, foreign, strays = classify_files(path, settings)
    projections = _sort_views(projections, settings)
    _refuse_separate_turns(path, projections, settings)
    description = ScanDescription("TIFF", path, Orbit(), tiffs.open_series(projections), image_files=projections)
    if "flats" in fields:
        description.flats = flat_files.open_fields(fields["flats"], "flats")
    if "darks" in fields:
        description.darks = flat_files.open_fields(fields["darks"], "darks")

    for role, files in {"projections": projections, **fields}.items():
        names = files[0].name if len(files) == 1 else f"{len(files)} files, {files[0].name} to {files[-1].name}"
        description.notes.append(f"Took as {role}: {names}.")
    is_joined = 1 < len(projections) < len(description.frames or ())
    if path.is_dir() and is_joined and not tiffs.is_split_stack(projections):
        description.notes.append(
            f"Joined {len(projections)} stacks as the parts of one scan. If each is a scan, give one as the input."
        )
    if foreign:
        description.notes.append(
            f"Passed over flats or darks that seem to be another scan's, such as {foreign[0].parent.name}/"
            f"{foreign[0].name}. If they are this one's, give --flats and --darks."
        )
    if strays:
        description.notes.append(f"Passed over {len(strays)} other TIFFs, such as {strays[0].name}.")
    return description


def add_vendor_images(description: ScanDescription, settings: ReadSettings, folders: list[Path], prefix: str) -> None:
    """Add the images that a vendor's description names, from the first folder that has them, or note their absence."""
    if settings.projections:
        files = classify_files(settings.projections, settings).projections
    else:
        by_folder = (tiffs.find_vendor_series(folder, prefix) for folder in folders)
        files = next(filter(None, by_folder), [])
    if not files:
        description.absent.append(
            f"the images {prefix}*.tif (put them beside {description.path.name}, or give --projections)"
        )
        return
    description.image_files = _sort_views(files, settings)
    description.frames = tiffs.open_series(description.image_files)
    if description.frames.dtype.kind != "f":
        description.holds_line_integrals = False


def _sort_views(files: list[Path], settings: ReadSettings) -> list[Path]:
    if settings.angles and read_angles_of_files(settings.angles, files) is not None:
        return files  # each will get its own angle, in any order
    angles = read_angles(settings.angles) if settings.angles else None
    turns_backwards = (settings.angle_step or settings.arc or 0) < 0
    files = ordering.sort_views(files, angles, settings.order_by, turns_backwards)
    if angles is None:
        tiffs.refuse_gaps(files)
    return files


def _refuse_separate_turns(path: Path, projections: Series, settings: ReadSettings) -> None:
    """Numbered stacks in a folder are the parts of one scan, unless each is a whole turn, as two samples' would be."""
    if not (path.is_dir() and settings.angle_step and len(projections) > 1) or settings.projections:
        return
    step = abs(settings.angle_step)
    views = min(_count_images([stack]) for stack in projections[:2])
    if views >= _FEWEST_VIEWS and (views + 0.5) * step > 360:
        raise XctError(
            f"{projections[0].name} and {projections[1].name} in {path} each hold a whole turn. Name one of them as "
            "the input. If they are turns of one object, give --projections 'PATTERN'."
        )


def classify_files(path: Path, settings: ReadSettings) -> ScanFiles:
    """Find the projections at a path, and the flats and darks that go with them. What the user names comes first."""
    path = settings.projections or path
    folder = folder_of(path)
    stated = {}
    for role in flat_names.ROLES:
        if pattern := getattr(settings, role):
            stated[role] = flat_files.expand_path(pattern)

    taken = {file.resolve() for files in stated.values() for file in files}
    remaining = ([file for file in series if file.resolve() not in taken] for series in _find_series(folder))
    all_series = [series for series in remaining if series]

    projections = _find_projections(path, all_series)
    ours = _drop_fields_of_other_scans(all_series, projections, path)
    foreign = sorted(set(chain(*all_series)) - set(chain(*ours)))
    found, strays = _assign_roles(ours, projections, path)
    for role in found.keys() - stated.keys():
        chosen = flat_names.choose_set(found[role], projections, folder, role)
        foreign += [file for file in found[role] if file not in chosen]
        found[role] = chosen
    fields = {role: files for role, files in (found | stated).items() if files}
    return ScanFiles(projections, fields, foreign, strays)


def _find_series(folder: Path) -> list[Series]:
    """The series in a folder and its subfolders; and, for a folder of projections, in the flats and darks beside it."""
    folders = [folder]
    folders += [path for path in folder.iterdir() if path.is_dir() and not path.name.startswith(".")]
    resolved = folder.resolve()
    if _PROJECTION_FOLDER.fullmatch(resolved.name):
        folders += filter(flat_names.is_field_folder, resolved.parent.iterdir())

    all_series = tiffs.group_series(file for each in folders for file in tiffs.list_tiffs(each))
    return [series for series in all_series if not _is_export(series)] or all_series


def _is_export(series: Series) -> bool:
    """Whether these are volumes that xct wrote."""
    try:
        return len(series) < _FEWEST_VIEWS and tiff.is_export(series[0])
    except XctError:
        return False


def _count_images(series: Series) -> int:
    return len(tiffs.open_series(series))


def _has_several_images(series: Series) -> bool:
    try:
        return len(series) > 1 or _count_images(series) > 1
    except XctError:  # a damaged file is taken for a stray one
        return False


def _may_be_scan(series: Series) -> bool:
    """Whether it has enough images, as test shots and previews have not."""
    return _has_several_images(series) and (len(series) >= _FEWEST_VIEWS or _count_images(series) >= _FEWEST_VIEWS)


def _find_projections(path: Path, all_series: list[Series]) -> Series:
    """The files that a folder, one image of a series, a stack or a pattern stands for."""
    if path.is_dir():
        return _choose_longest_series(path, all_series)
    if path.is_file() and not _has_several_images([path]):
        return next((series for series in all_series if path in series), [path])
    split_stack = next((series for series in all_series if path in series and tiffs.is_split_stack(series)), None)
    return split_stack or tiffs.expand_path(path)


def _choose_longest_series(folder: Path, all_series: list[Series]) -> Series:
    """The longest series that is not named as flats or darks. Those in the folder itself come before those below."""
    if not all_series:
        raise XctError(f"{folder} holds no TIFFs but flats and darks. Give the projections with --projections.")
    candidates = list(filter(_has_several_images, all_series)) or all_series

    # A word that all the names share is the sample's name, as in "flatworm", and gives no role.
    words = [flat_names.words_in_name(series[0], folder) for series in candidates]
    shared = set.intersection(*words) if len(candidates) > 1 else set()
    without_role = [
        series for series, own in zip(candidates, words, strict=True) if not flat_names.role_of(own - shared)
    ]
    candidates = without_role or candidates[:1]
    candidates = [series for series in candidates if series[0].parent == folder] or candidates

    longest, *others = sorted(candidates, key=_count_images, reverse=True)
    for other in others:
        if tiffs.may_continue(longest[0], other[0]) and _has_several_images(longest[:1]):
            raise XctError(
                f"{other[0].name} in {folder} may be the rest of {longest[0].name}, or another scan. If it is the "
                f"rest, give --projections '{longest[0].with_suffix('')}*'. If not, name one file as the input."
            )
    if others and _count_images(others[0]) > _RIVAL_LENGTH * _count_images(longest):
        first = longest[0].relative_to(folder)
        second = others[0][0].relative_to(folder)
        raise XctError(
            f"{folder} holds several series of images, such as those of {first} and {second}. "
            "Name one of the projections' files as the input, or give --projections 'PATTERN'."
        )
    return longest


def _distinctive_words(series: Series, projections: Series, folder: Path) -> set[str]:
    """The words in a series' name that the projections' name lacks."""
    return flat_names.words_in_name(series[0], folder) - flat_names.words_in_name(projections[0], folder)


def _drop_fields_of_other_scans(all_series: list[Series], projections: Series, path: Path) -> list[Series]:
    """Leave out the flats and darks that do not belong to the scan at `path`."""
    folder = folder_of(path)
    fields = [series for series in all_series if flat_names.role_of(_distinctive_words(series, projections, folder))]
    other_scans = _find_other_scans([series for series in all_series if series not in fields], projections)

    first_fields = [series[0] for series in fields]

    def is_ours(file: Path) -> bool:
        # If the user named a file, its folder may hold anything, so only subfolders named as flats or darks count.
        is_near = path.is_dir() or file.parent == folder or flat_names.is_field_folder(file.parent, projections[0].stem)
        return is_near and not flat_names.belongs_elsewhere(file, projections, other_scans, first_fields, folder)

    kept = [list(filter(is_ours, series)) if series in fields else series for series in all_series]
    return [series for series in kept if series]


def _find_other_scans(candidates: list[Series], projections: Series) -> list[Series]:
    """The scans among these series that are not ours. In a series of stacks, each stack is a scan."""
    scans = []
    for series in candidates:
        if series == projections or not _may_be_scan(series):
            continue
        if _has_several_images(series[:1]) and not tiffs.is_split_stack(series):
            scans += [[stack] for stack in series if stack not in projections]
        else:
            scans.append(series)
    return scans


def _assign_roles(
    all_series: list[Series], projections: Series, path: Path
) -> tuple[dict[str, list[Path]], list[Path]]:
    """The files of each role, and the strays."""
    folder = folder_of(path)
    all_words = [_distinctive_words(series, projections, folder) for series in all_series]
    explicit = flat_names.explicit_roles(set().union(*filterfalse(flat_names.is_map, all_words)))

    fields: dict[str, list[Path]] = {role: [] for role in flat_names.ROLES}
    strays: list[Path] = []
    for series, words in zip(all_series, all_words, strict=True):
        own_words = words & flat_names.words_in_name(series[0], series[0].parent)  # they outrank the folder's
        role = flat_names.role_of(own_words) or flat_names.role_of(words)
        if (role and flat_names.is_derived(own_words)) or (role in explicit and not flat_names.explicit_roles(words)):
            strays += series
        elif role:
            fields[role] += series
        elif path.is_dir() and series is not projections and series[0].parent == projections[0].parent:
            strays += series
    return fields, strays
