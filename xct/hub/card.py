"""The model card: a repository's README.md."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version

from huggingface_hub import ModelCardData

from xct.hub.manifest import METHOD_TAG, TAG, Kind

_NOT_MEDICAL = "It is for research. xct is not a medical device, and nothing here was validated for diagnosis."
_LEARNED = (
    "What the views do not show is filled in from the training data. It can look right and be wrong, "
    "above all on objects or scanners unlike those."
)
_USES = {
    "model": "xct recon {method} INPUT --model {repo}",
    "reconstruction": "xct hub pull {repo} -o run\nxct info run",
}
_COLUMNS = {"psnr": "PSNR (dB)", "ssim": "SSIM", "unused_view_psnr": "PSNR of unused views (dB)"}


@dataclass
class Facts:
    """What a card says. All of it has been through `xct.hub.scrub`."""

    kind: Kind
    method: str
    summary: str
    about: Sequence[str]
    scores: Mapping[str, Mapping[str, float | None]]
    limits: Sequence[str]


def _text(text: str) -> str:
    """Keep text from being read as Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|#&])", r"\\\1", " ".join(text.split()))


def _table(scores: Mapping[str, Mapping[str, float | None]]) -> str:
    columns = list(dict.fromkeys(column for row in scores.values() for column in row))
    if not columns:
        return "None were measured, so its quality is unknown."
    rows = [["", *(_text(_COLUMNS.get(column, column)) for column in columns)], ["---"] * (len(columns) + 1)]
    for name, row in scores.items():
        figures = (row.get(column) for column in columns)
        rows.append([_text(name), *("" if figure is None else f"{figure:.4g}" for figure in figures)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def write(facts: Facts, repo: str, license: str | None) -> str:
    tags = [TAG, f"{TAG}-{facts.kind}", METHOD_TAG + facts.method, "computed-tomography"]
    header = ModelCardData(library_name=TAG, license=license, tags=tags)
    limits = dict.fromkeys([*facts.limits, *[_LEARNED] * (facts.kind == "model"), _NOT_MEDICAL])
    parts = [
        f"---\n{header.to_yaml()}\n---",
        f"# {_text(repo)}",
        _text(f"A {facts.kind} made with the {facts.method} method of xct {version('xct')}. {facts.summary}"),
        _text(" ".join(facts.about)),
        f"```sh\n{_USES[facts.kind].format(method=facts.method, repo=repo)}\n```",
        "## Scores",
        _table(facts.scores),
        "## Limits",
        "\n".join(f"- {_text(limit)}" for limit in limits),
        "## Settings",
        "They are in [recipe.toml](recipe.toml). Paths, file names and free text were left out.",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
