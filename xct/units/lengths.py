"""Units of length, as scan and volume files spell them. xct itself works in mm."""

from pathlib import Path

from xct.errors import XctError

_SPELLINGS = {
    1e3: ("m", "metre", "meter"),
    25.4: ("inch", "inches"),
    10.0: ("cm", "centimetre", "centimeter"),
    1.0: ("mm", "millimetre", "millimeter"),
    # The micro sign, the Greek letter mu, and the escape that ImageJ writes for the first.
    1e-3: ("um", "µm", "μm", "\\u00B5m", "micrometre", "micrometer", "micron", "microns"),
    1e-6: ("nm", "nanometre", "nanometer"),
}
MILLIMETRES = {name: length for length, names in _SPELLINGS.items() for name in names}


def millimetres(path: Path, unit: str) -> float:
    """How many mm there are in a unit that the file at `path` names, in any case, singular or plural."""
    name = unit if unit in MILLIMETRES else unit.strip().lower().removesuffix("s")
    if name not in MILLIMETRES:
        raise XctError(f"{path} measures lengths in {unit!r}. Use m, cm, mm, um or nm.")
    return MILLIMETRES[name]
