"""Sends a model or a reconstruction to the Hub, in one commit."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, errors, get_token

from xct.errors import XctError
from xct.hub import card
from xct.hub.bundle import Bundle
from xct.hub.manifest import CARD, MANIFEST, Kind, Manifest, checksum
from xct.hub.remote import LOG_IN, Address, talking


@dataclass
class Pushed:
    """What `push` sent, or would send.

    Attributes:
        files: The size of each file in bytes, by name.
        withheld: What was left out of those files.
        card: The text of README.md.
        revision, url: Of the commit; None after a dry run.
    """

    repo: str
    public: bool
    kind: Kind
    method: str
    files: dict[str, int]
    withheld: list[str]
    card: str
    revision: str | None = None
    url: str | None = None


def push(
    folder: str | Path,
    repo: str,
    *,
    public: bool = False,
    volume: bool | None = None,
    license: str | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
) -> Pushed:
    """Share a trained model or a run as `owner/name`, with no path, file name, note or picture from the folder.

    Args:
        public: Let anyone download it. An existing repository must already be as public or private as this says.
        volume: Whether to send a run's volume beside its model. By default it goes unless the model gives it back.
        license: The Hub's identifier of a licence for the card, such as "cc-by-4.0".
        overwrite: Push to a repository whose files are not xct's.
        dry_run: Only say what would be sent. It needs no token and no connection.
    """
    address = Address.parse(repo)
    if address.revision:
        raise XctError(f"A push goes to the main branch and makes a revision of its own. Write {address.repo} alone.")
    if not (dry_run or get_token()):
        raise XctError(f"A push needs a Hugging Face token that may write, and there is none. To give one, {LOG_IN}.")
    with tempfile.TemporaryDirectory(prefix="xct-push-") as name:
        bundle = Bundle(stage := Path(name))
        facts = bundle.add(Path(folder).expanduser(), volume)
        Manifest(facts.kind, facts.method, {path.name: checksum(path) for path in sorted(stage.iterdir())}).write(stage)
        text = card.write(facts, repo, license)
        (stage / CARD).write_text(text, "utf-8")
        sizes = {path.name: path.stat().st_size for path in sorted(stage.iterdir())}
        pushed = Pushed(repo, public, facts.kind, facts.method, sizes, bundle.withheld, text)
        if not dry_run:
            with talking(repo, "upload"):
                _commit(stage, pushed, overwrite)
    return pushed


def _commit(stage: Path, pushed: Pushed, overwrite: bool) -> None:
    api = HfApi()
    present = _prepare(api, pushed.repo, pushed.public)
    if present and MANIFEST not in present and not overwrite:
        raise XctError(
            f"{pushed.repo} already holds {present[0]}, which is not from xct. Use another name, or pass --overwrite."
        )
    earlier = _pushed_before(api, pushed.repo) if MANIFEST in present else []
    commit = api.create_commit(
        pushed.repo,
        [
            *(CommitOperationAdd(name, stage / name) for name in pushed.files),
            *(CommitOperationDelete(name) for name in earlier if name in present and name not in pushed.files),
        ],
        commit_message=f"Push a {pushed.kind} of {pushed.method}",
    )
    pushed.revision, pushed.url = commit.oid, commit.commit_url


def _prepare(api: HfApi, repo: str, public: bool) -> list[str]:
    """Create the repository, or check who can see the one that exists. Returns the files in it."""
    try:
        api.create_repo(repo, private=not public)
        return []
    except errors.HfHubHTTPError as refusal:
        # A token may have the right to write in a repository and none to create one.
        if refusal.response.status_code not in (401, 403, 409):
            raise
        try:
            found = api.model_info(repo, revision="main")
        except errors.HfHubHTTPError:
            raise refusal from None
    if not (public or found.private):
        raise XctError(
            f"{repo} exists and is public, so nothing was sent. Choose another name, or pass --public to publish."
        )
    if public and found.private:
        raise XctError(
            f"{repo} exists and is private, and its earlier revisions would become public too, so nothing was sent. "
            "Choose another name, or make it public in its settings on the Hub."
        )
    return [file.rfilename for file in found.siblings or () if file.rfilename != ".gitattributes"]


def _pushed_before(api: HfApi, repo: str) -> list[str]:
    """The files of the last push. Any that the owner added by hand are not among them, and stay."""
    folder = Path(api.hf_hub_download(repo, MANIFEST)).parent
    try:
        return list(Manifest.read(folder, repo).files)
    except XctError:  # a push is how such a repository is mended
        return []
