import re
import runpy
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def test_the_python_page_runs_as_written(tmp_path, monkeypatch):
    page = (DOCS / "python.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["finer"].shape == (128, 128, 128)
    assert (tmp_path / "out/volume.nrrd").exists()


def test_the_reference_is_what_the_help_says():
    made = runpy.run_path(str(DOCS / "reference.py"))["page"]()
    assert made == (DOCS / "reference.md").read_text("utf-8"), "run: python docs/reference.py"


def test_every_link_leads_somewhere():
    for page in (DOCS.parent / "README.md", *DOCS.glob("*.md")):
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            linked = page.parent / (target or page.name)
            assert linked.exists(), f"{page.name} links to {target}"
            titles = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], page.name
