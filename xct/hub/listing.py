"""Lists xct's repositories on the Hub and in the cache."""

import builtins
from contextlib import suppress
from dataclasses import dataclass, replace

from huggingface_hub import HfApi, ModelInfo, errors, scan_cache_dir

from xct.errors import XctError
from xct.hub.manifest import KINDS, MANIFEST, METHOD_TAG, TAG, Manifest
from xct.hub.remote import is_online, talking


@dataclass(frozen=True)
class Listed:
    """A repository. What is not known of it is None."""

    repo: str
    kind: str | None
    method: str | None
    private: bool | None = None
    cached: bool = False


def list(owner: str | None = None, *, cached: bool = False) -> builtins.list[Listed]:
    """The repositories that xct pushed and that the token may see, with those in the cache.

    Args:
        owner: Only this user's or organisation's.
        cached: Only those in the cache. It needs no connection.
    """
    found = {entry.repo: entry for entry in _in_cache() if owner in (None, entry.repo.split("/")[0])}
    if not cached:
        if not is_online():
            raise XctError("The Hub cannot be reached. Check the connection, or pass --cached to list what is here.")
        with talking(owner or "xct's repositories", "listing"):
            for entry in map(_described, HfApi().list_models(filter=TAG, author=owner)):
                if entry.kind:
                    found[entry.repo] = replace(found.get(entry.repo, entry), private=entry.private)
    return [found[repo] for repo in sorted(found)]


def _described(info: ModelInfo) -> Listed:
    tags = info.tags or []
    kind = next((kind for kind in KINDS if f"{TAG}-{kind}" in tags), None)
    method = next((tag.removeprefix(METHOD_TAG) for tag in tags if tag.startswith(METHOD_TAG)), None)
    return Listed(info.id, kind, method, info.private)


def _in_cache() -> builtins.list[Listed]:
    """Those of which some revision is there whole."""
    found = []
    with suppress(errors.CacheNotFound):
        for repo in scan_cache_dir().repos:
            for revision in sorted(repo.revisions, key=lambda revision: revision.last_modified):
                names = {file.file_name for file in revision.files}
                if repo.repo_type == "model" and MANIFEST in names:
                    with suppress(XctError):
                        manifest = Manifest.read(revision.snapshot_path, repo.repo_id)
                        if names >= manifest.files.keys():
                            found.append(Listed(repo.repo_id, manifest.kind, manifest.method, cached=True))
    return found
