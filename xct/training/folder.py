"""What training writes in a model's folder. Only rank 0 calls the methods that write."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from PIL.Image import Image
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from xct import model as models
from xct.errors import XctError, check_format, reading
from xct.io.whole import staged
from xct.model import Model

FORMAT_VERSION = 1
RECORD = "run.json"


def checkpoint_of(folder: Path, stage: str) -> Path:
    return folder / "checkpoints" / f"{stage}.safetensors"


def write_tensors(path: Path, tensors: dict[str, Tensor], **notes: Any) -> None:
    plain = {name: value.detach().to("cpu", copy=True).contiguous() for name, value in tensors.items()}
    with staged(path.parent, last=path.name) as stage:
        (stage / path.name).touch()
        mode = (stage / path.name).stat().st_mode
        save_file(plain, stage / path.name, {"xct": json.dumps({"format_version": FORMAT_VERSION, **notes})})
        # Left alone, it would be for its owner only, whatever the umask.
        (stage / path.name).chmod(mode)


def read_checkpoint(path: Path, tensors: bool = True) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Its tensors and its notes, both empty if there is no such file."""
    if not path.exists():
        return {}, {}
    with reading(path, "a checkpoint"), safe_open(path, "pt") as file:
        notes = json.loads(file.metadata()["xct"])
        check_format(notes.pop("format_version"), FORMAT_VERSION, path)
        return {name: file.get_tensor(name) for name in (file.keys() if tensors else ())}, notes


def write_text(path: Path, text: str) -> None:
    with staged(path.parent, last=path.name) as stage:
        (stage / path.name).write_text(text, "utf-8")


def write_picture(folder: Path, stage: str, step: int, picture: Image) -> None:
    name = f"{stage}-{step:06}.png"
    with staged(folder / "samples", last=name) as partial:
        picture.save(partial / name)


def write_weights(model: Model, stage: str, weights: dict[str, Tensor]) -> None:
    write_tensors(model.folder / models.weights_name(stage), weights)
    model.save()


def forget(folder: Path, stage: str) -> None:
    """Remove what training wrote for a stage. The user's own files stay."""
    pictures = folder.glob(f"samples/{stage}-{'[0-9]' * 6}*.png")
    for path in (checkpoint_of(folder, stage), folder / models.weights_name(stage), *pictures):
        path.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other trainings out, and remove what a kill left half written. A folder that stays empty is removed."""
    created = [path for path in (folder / "checkpoints", folder) if not path.exists()]
    lock = FileLock(folder / "checkpoints" / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise XctError(f"Another process is training in {folder}. Wait for it, or choose another folder.") from None
    try:
        for path in [path for part in (".", "checkpoints", "samples") for path in (folder / part).glob(".partial-*")]:
            shutil.rmtree(path)
        yield
    finally:
        if not (folder / models.DESCRIPTION).exists():
            Path(lock.lock_file).unlink(missing_ok=True)
            for path in created:
                with suppress(OSError):
                    path.rmdir()
        lock.release()
