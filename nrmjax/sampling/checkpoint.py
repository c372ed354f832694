"""A run's state as one `.npz` file, from which it goes on exactly as it would have."""

import dataclasses
import hashlib
import time
from pathlib import Path

import numpy as np

from nrmjax.data.errors import InputError
from nrmjax.data.files import PathLike
from nrmjax.data.npz import as_json, open_npz, write_npz
from nrmjax.sampling.chains import Run

FORMAT_VERSION = 1
_LEAST_SECONDS = 10.0
_WORK_PER_WRITE = 20  # so that writing takes at most a twentieth of the time
_FIX = "Delete it to start afresh, or choose another place."


class Checkpoint:
    def __init__(self, path: PathLike, run: Run) -> None:
        self.path, self._run, self._due = Path(path), run, 0.0
        target, digest = run.target, hashlib.sha256()
        for chunk in target.layout.chunks:
            for array in (chunk.index, *chunk.blocks.cells, *chunk.blocks[1:]):
                if array is not None:
                    digest.update(np.asarray(array).tobytes())
        self._about = {
            "responses": digest.hexdigest(),
            "model": list(target.rows.switches),
            "precision": str(target.free.dtype),
            **run.plan._asdict(),
        }
        self._prior = np.hstack(dataclasses.astuple(target.prior))

    def resume(self) -> bool:
        """Restore the run, if the file exists. A file of any other run is refused, not replaced."""
        if not self.path.exists():
            return False
        with open_npz(self.path) as saved:
            if "checkpoint" not in saved:
                raise InputError(f"this is not a checkpoint of `sample`. {_FIX}")
            saved.check_version(FORMAT_VERSION)
            about, prior = dict(saved.json("checkpoint")), saved["prior"]
            changed = [name for name, value in self._about.items() if about.get(name) != value]
            # A prior that is chosen from the data can differ by rounding between machines.
            if prior.shape != self._prior.shape or not np.allclose(prior, self._prior, 1e-3, 1e-3):
                changed.append("prior")
            if changed:
                raise InputError(
                    f"this checkpoint is of another run, which differs in: {', '.join(changed)}. "
                    + _FIX
                )
            self._run.restore(saved)
        return True

    def save(self) -> None:
        began = time.monotonic()
        about = {"checkpoint": as_json(self._about), "prior": self._prior}
        write_npz(self.path, {"format_version": FORMAT_VERSION, **about, **self._run.arrays()})
        now = time.monotonic()
        self._due = now + max(_LEAST_SECONDS, _WORK_PER_WRITE * (now - began))

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.save()
