import re
from pathlib import Path


def test_the_python_page_runs_as_written(tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs/python.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["finer"].shape == (128, 128, 128)
    assert (tmp_path / "out/volume.nrrd").exists()
