"""Recognises flat and dark fields by their names, and tells a scan's own from those of other scans near it."""

import re
from pathlib import Path
from string import digits

from xct.errors import XctError

# The words in a name that give a file its role. Darks come first, as their names may hold words of flats too.
ROLES = {
    "darks": re.compile(r"dark\w*|di|df|dc|offsets?"),
    "flats": re.compile(r"flat\w*|white\w*|bright\w*|open\w*|refs?|reference|refhst|air|gain|ob|ff|io|i0"),
}

# The whole name of a folder of flats or darks is one such word and qualifiers, so "flatworm" and "open day" are not.
_QUALIFIER = (
    r"s|fields?|frames?|images?|beams?|current|correction|and|flat|dark|before|after|pre|post|start|end|ke?v|[mu]a|ms"
)
_QUALIFIERS = rf"(?:[\W_\d]*(?:{_QUALIFIER}))*[\W_\d]*"
_FIELD_FOLDER = re.compile(
    rf"(?:flat|white|bright|open|ref|reference|air|gain|ob|ff|io|i0|dark|offset|di|df|dc|calib|calibration){_QUALIFIERS}",
    re.IGNORECASE,
)
# Maps that are measured from the fields and named after them.
_MAP = re.compile(
    r"(dark|flat)?(std|stde?v|stddev|sd|sigma|rms|var|variance|masks?|bpm|defects?|(bad|dead|hot)(pix(els?)?|px)?)(map)?"
)
_TOKEN = re.compile(r"[^\W_]+")  # letters and digits
_SAME_SET = re.compile(r"\d+|fields?|frames?|images?|beams?|current|and|before|after|pre|post|start|end")
_GENERIC_TOKENS = {"img", "image", "im", "frame", "file"}  # which name no scan


def _label(path: Path, folder: Path) -> str:
    """A file's stem, after the name of its own folder unless that is the scan's `folder`."""
    return path.stem if path.parent == folder else f"{path.parent.name} {path.stem}"


def words_in_name(path: Path, folder: Path) -> set[str]:
    """The words that name a file and its subfolder, in lower case. Numbers are left out, but for that of "I0"."""
    spaced = re.sub(r"([a-z])([A-Z])", r"\1 \2", _label(path, folder))  # splits camelCase
    return set(re.findall(r"i0(?![0-9])|[a-z]+", spaced.lower()))


def role_of(words: set[str]) -> str | None:
    """The role, "flats" or "darks", that any of these words suggests."""
    for role, pattern in ROLES.items():
        if any(pattern.fullmatch(word) for word in words):
            return role
    return None


def explicit_roles(words: set[str]) -> set[str]:
    """The roles that these words name beyond doubt, by starting with "flat" or "dark"."""
    return {role for role in ROLES if any(word.startswith(role.removesuffix("s")) for word in words)}


def is_map(words: set[str]) -> bool:
    """Whether these name a map of noise or of bad pixels."""
    return any(map(_MAP.fullmatch, words))


def is_derived(words: set[str]) -> bool:
    """Whether these name an image made from the fields, as in "flat_minus_dark", "flatcorr" and "dark_std"."""
    if is_map(words):
        return True
    return len(explicit_roles(words)) > 1 or any(re.fullmatch(r"(flat\w*)?corr(ected)?", word) for word in words)


def is_field_folder(folder: Path, scan_stem: str = "") -> bool:
    """Whether a folder is named for flats or darks, and for nothing else but the scan whose file has this stem."""
    name = folder.name.lower()
    for token in _TOKEN.findall(scan_stem.lower()):
        name = re.sub(rf"(?<![^\W_]){re.escape(token)}(?![^\W_])", "", name)
    return bool(_FIELD_FOLDER.fullmatch(name.strip(" _-.")))


def _tokens(path: Path, folder: Path) -> set[str]:
    return set(_TOKEN.findall(_label(path, folder).lower())) - _GENERIC_TOKENS


def _scan_tokens(files: list[Path], folder: Path) -> set[str]:
    """What the names of a scan's first and last files share, which leaves out a running number."""
    return _tokens(files[0], folder) & _tokens(files[-1], folder)


def belongs_elsewhere(
    field: Path, ours: list[Path], other_scans: list[list[Path]], all_fields: list[Path], folder: Path
) -> bool:
    """Whether a flat or a dark lies with another scan's projections, or is named after them more than after ours."""
    tokens = _tokens(field, folder)
    our_tokens = _scan_tokens(ours, folder)
    lies_with_ours = field.parent in (ours[0].parent, folder)
    for theirs in other_scans:
        if field.parent == theirs[0].parent and not lies_with_ours:
            return True
        their_tokens = _scan_tokens(theirs, folder)
        if len(tokens & (their_tokens - our_tokens)) > len(tokens & (our_tokens - their_tokens)):
            return True
        # Their name may be a part of ours, as "bone" is of "bone_wet".
        fits_theirs = their_tokens and their_tokens < our_tokens and tokens & our_tokens == their_tokens
        if fits_theirs and any(_tokens(other, folder) >= our_tokens for other in all_fields):
            return True
    return False


def _label_of_set(subfolder: Path, folder: Path) -> frozenset[str]:
    """What tells a folder of fields from another scan's: "80kv" of flats_80kV, but nothing of flats_after."""
    tokens = [] if subfolder == folder else _TOKEN.findall(subfolder.name.lower())
    return frozenset(
        token for token in tokens if not _SAME_SET.fullmatch(token) and not role_of({token.rstrip(digits)})
    )


def choose_set(files: list[Path], projections: list[Path], folder: Path, role: str) -> list[Path]:
    """Of the files of a role, those of one set: where their folders are labelled, the set whose label the scan has."""
    labels = [_label_of_set(file.parent, folder) for file in files]
    if len(set(labels)) < 2:
        return files
    scan_tokens = _scan_tokens(projections, folder)
    matching = {label for label in labels if label <= scan_tokens}
    if not matching:
        folders = sorted({file.parent.name for file in files})
        raise XctError(f"There are {role} in {' and in '.join(folders[:2])}. Name this scan's with --{role}.")
    best = max(matching, key=lambda label: (len(label), sorted(label)))
    return [file for file, label in zip(files, labels, strict=True) if label == best]
