"""`xct.json`, which marks a repository as xct's and lists its files with their checksums."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from xct.errors import XctError, check_format

FORMAT_VERSION = 1
MANIFEST, CARD = "xct.json", "README.md"
TAG, METHOD_TAG = "xct", "xct-method-"  # by which the Hub lists repositories
Kind = Literal["model", "reconstruction"]
KINDS: tuple[Kind, ...] = ("model", "reconstruction")
# Plain data in the top folder. No name in a manifest can bring code, a pickle or a path elsewhere.
_DATA = re.compile(r"\w[\w.-]*\.(safetensors|json|toml)", re.ASCII)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Manifest:
    """`files` has the SHA-256 of each file, by name. The card is not among them, so that its owner may edit it."""

    kind: Kind
    method: str
    files: dict[str, str]

    def write(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2) + "\n")

    @classmethod
    def read(cls, folder: Path, repo: str) -> "Manifest":
        try:
            table = json.loads((folder / MANIFEST).read_bytes())
            check_format(table["format_version"], FORMAT_VERSION, Path(repo))
            found = cls(table["kind"], table["method"], dict(table["files"]))
            sound = found.kind in KINDS and found.files and re.fullmatch(r"[\w.-]+", found.method)
        except (ValueError, KeyError, TypeError):
            sound = False
        if not sound:
            raise XctError(f"{repo} is not an xct model: its {MANIFEST} is malformed. Ask its owner to push it again.")
        if stray := [name for name in found.files if not _DATA.fullmatch(name)]:
            raise XctError(f"{repo} lists {stray[0]!r}, and xct fetches only safetensors and settings. Do not use it.")
        return found
