"""The methods that learn, each with a model of its `smoke` recipe."""

import numpy as np
import pytest
from PIL import Image

import xct
from xct import registry, testing

LEARNED = [method.name for method in registry.methods() if method.spec and method.spec.training]


@pytest.fixture(scope="module", params=LEARNED)
def trial(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("Doe_Jane") / "model"
    xct.train(request.param, output=folder, recipe="smoke")
    return testing.Trial(request.param, {"model": str(folder)}, tolerance=None)


@pytest.mark.parametrize("check", testing.CHECKS)
def test_it_keeps_the_contract(trial, check):
    check(trial)


def test_a_model_from_the_hub_gives_the_same_volume(hub, trial, tmp_path):
    pictures = ["Doe_Jane_frontal.png", "Doe_Jane_lateral.png"]
    for name, view in zip(pictures, trial.scan.projections[[0, 6]], strict=True):
        Image.fromarray((255 * view / view.max()).astype(np.uint8)).save(name)
    local = xct.recon(trial.method, pictures, output="run", **trial.settings)
    assert np.ptp(local.volume.values) > 0

    pushed = xct.hub.push(trial.settings["model"], "lab/model")
    assert not pushed.withheld
    assert "generated, not measured" in pushed.card
    for name, hub.fault in [("lab/model", None), (f"lab/model@{pushed.revision}", "down"), ("copy", "down")]:
        assert np.array_equal(xct.recon(trial.method, pictures, model=name).volume.values, local.volume.values)
        xct.hub.pull("lab/model", "copy")

    hub.fault = None
    assert "not measured" in xct.hub.push("run", "lab/run", volume=True).card
    assert xct.Run.load(xct.hub.pull("lab/run")).record["generated"]
    for secret in (b"Doe_Jane", str(tmp_path.parent).encode(), b"PNG"):
        assert secret not in hub.heard
