import json
import os
import resource
import signal
import subprocess
import sys

import pytest

import xct
from xct import XctError
from xct.progress import Progress

SMALL = ("--size", 24, "--views", 12)


def test_a_run_folder_repeats_its_run(cli, tmp_path):
    shown = cli("recon", "r2gs", *SMALL, "--steps", 150, "--set", "seed=3", "-o", "a").stdout
    assert "fdk" in shown
    assert "dB" in shown
    assert {"volume.nrrd", "preview.png", "model.safetensors", "recipe.toml", "run.json"} <= set(
        os.listdir(tmp_path / "a")
    )
    cli("recon", "--recipe", "a/recipe.toml", "-o", "b")
    assert (tmp_path / "a/model.safetensors").read_bytes()[-4000:] == (tmp_path / "b/model.safetensors").read_bytes()[
        -4000:
    ]
    assert xct.eval(tmp_path / "a", tmp_path / "b")["psnr"] == 200
    assert json.loads(cli("info", "a", "--json").stdout)["format_version"] == 1


def test_simulate_recon_eval(cli):
    cli("simulate", "phantom:plant", *SMALL, "-o", "[red] scan")
    record = json.loads(cli("recon", "--sweeps", 3, "sart", "[red] scan", "--json").stdout)
    scores = json.loads(cli("eval", record["folder"], "[red] scan", "--json").stdout)
    assert scores["psnr"] == pytest.approx(record["scores"]["psnr"])
    assert "[red] scan" in cli("info", record["folder"]).stdout


def test_results_are_never_overwritten_unasked(tmp_path):
    small = {"size": 16, "views": 8, "output": tmp_path}
    xct.recon("r2gs", steps=20, **small)
    (tmp_path / "volume-mine.nrrd").write_text("kept")
    before = (tmp_path / "volume.nrrd").read_bytes()
    with pytest.raises(XctError, match="--overwrite"):
        xct.recon("fdk", **small)
    assert (tmp_path / "volume.nrrd").read_bytes() == before
    xct.recon("fdk", overwrite=True, **small)
    assert sorted(os.listdir(tmp_path)) == [
        "geometry.safetensors",
        "preview.png",
        "recipe.toml",
        "report.html",
        "run.json",
        "volume-mine.nrrd",
        "volume.nrrd",
    ]


def test_two_runs_that_chose_one_folder_are_both_kept(tmp_path):
    class Rival(Progress):
        def note(self, text):
            xct.recon("fdk", size=16, output=tmp_path / "out", overwrite=True)

    assert xct.recon("sart", size=16, output=tmp_path / "out", progress=Rival()).folder == tmp_path / "out-2"
    assert xct.info(tmp_path / "out")["method"] == "fdk"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["r2gs", "gone.npz"], "does not exist"),
        (["r2g"], "neither a path nor a method"),
        (["r2g", "phantom"], "r2g is neither a path nor a method"),
        (["fdk", "--views", "0"], "views = 0"),
        (["sart", "--set", "sweep=2"], "sweeps"),
        (["sart", "--recipe", "paper"], "no recipe"),
        (["fdk", "--size", "8000"], "GB of memory"),
    ],
)
def test_faults_get_one_line_and_leave_nothing(cli, tmp_path, words, message):
    lines = cli("recon", *words, code=1).stderr.splitlines()
    assert len(lines) == 1
    assert message in lines[0]
    assert not os.listdir(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_a_memory_cap_is_respected(cli, tmp_path):
    xct.simulate(size=16, views=4, output=tmp_path / "scan")
    (tmp_path / "scan/vol_gt.npy").unlink()
    cap = 12 * 2**30
    done = cli(
        "recon",
        "fdk",
        "scan",
        "--size",
        1000,
        code=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (cap, cap)),
    )
    assert "--size" in done.stderr


@pytest.mark.parametrize(("method", "length"), [("r2gs", "steps"), ("sart", "sweeps")])
def test_ctrl_c_keeps_the_result(tmp_path, method, length):
    class Impatient(Progress):
        def advance(self, stage, done, total):
            if total > 10**5 and done == 200:
                signal.raise_signal(signal.SIGINT)

    run = xct.recon(method, size=24, views=12, output=tmp_path, progress=Impatient(), **{length: 10**6})
    assert run.interrupted
    assert xct.eval(tmp_path, "phantom")["psnr"] > run.record["other_scores"]["fdk"]["psnr"]


def test_ctrl_c_in_a_terminal_saves_and_exits_130(tmp_path):
    command = [sys.executable, "-m", "xct", "recon", "sart", *map(str, SMALL), "--sweeps", "10000000", "-o", tmp_path]
    environment = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, env=environment) as process:
        shown = b""
        while b"9999999" not in shown and process.poll() is None:
            shown += process.stderr.read1()
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=120)
    assert process.returncode == 130
    assert xct.info(tmp_path)["interrupted"]


@pytest.mark.parametrize("words", [["--help"], ["methods"], ["methods", "r2gs"], ["recon", "r2gs", "--help"]])
def test_help_imports_no_torch(cli, words):
    imports = cli(*words, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "typer" in imports
    assert "torch" not in imports


def test_outside_plugin_gets_flags_and_a_broken_one_disables_only_itself(cli, tmp_path):
    (tmp_path / "outside.py").write_text(
        "import numpy as np\n"
        "from xct.method import MethodSpec, Reconstruction, Settings, flag\n"
        "class Level(Settings):\n"
        "    level: float = flag(0.0, 'The value.')\n"
        "def run(scan, settings, progress):\n"
        "    assert scan.reference is None and scan.unused is None\n"
        "    return Reconstruction(np.full(scan.grid.shape, settings.level))\n"
        "FLAT = MethodSpec('One value.', Level, 'outside:run')\n"
    )
    (tmp_path / "outside-1.dist-info").mkdir()
    (tmp_path / "outside-1.dist-info/METADATA").write_text("Name: outside\nVersion: 1\n")
    (tmp_path / "outside-1.dist-info/entry_points.txt").write_text(
        "[xct.methods]\nflat = outside:FLAT\nbad = absent:X\n"
    )
    assert "Failed to load" in cli("methods").stdout
    assert "Reinstall" in cli("recon", "bad", code=1).stderr
    cli("recon", "flat", *SMALL, "--level", 0.25, "-o", "out")
    assert xct.info(tmp_path / "out/volume.nrrd")["range"] == [0.25, 0.25]


def test_a_recipe_brings_its_methods_options(cli):
    record = json.loads(cli("recon", "--recipe", "paper", *SMALL, "--steps", 5, "--json").stdout)
    assert (record["method"], record["details"]["steps"]) == ("r2-gaussian", 5)


def test_a_recipe_that_several_methods_have_needs_its_method():
    with pytest.raises(xct.XctError, match="Several methods"):
        xct.recon(recipe="published")
