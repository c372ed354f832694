"""A run's state as one `.npz` file, from which it goes on exactly as it would have."""

import dataclasses
import hashlib
import time
from pathlib import Path

import jax
import numpy as np

import nrmjax
from nrmjax.compute.devices import device_float
from nrmjax.errors import InputError
from nrmjax.files.npz import as_json, open_npz, write_npz
from nrmjax.files.writing import PathLike
from nrmjax.sampling.nuts.chains import Sampler

FORMAT_VERSION = 3
_LEAST_SECONDS = 10.0
_WORK_PER_WRITE = 20  # so that writing takes at most a twentieth of the time
_FIX = "Delete it to start afresh, or choose another place."


class Checkpoint:
    def __init__(self, path: PathLike, sampler: Sampler) -> None:
        self.path, self._sampler, self._due = Path(path), sampler, 0.0
        spec, digest = sampler.target.spec, hashlib.sha256()
        for array in jax.tree.leaves(spec.data):
            digest.update(str(array.shape).encode() + array.tobytes())
        self._about = {
            "release": nrmjax.__version__,
            "responses": digest.hexdigest(),
            "recipe": spec.recipe,
            "unparsed": spec.rule.unparsed,
            "model": list(spec.switches),
            "theta_prior": str(jax.tree.structure(spec.theta_prior)),
            "precision": str(device_float()),
            **sampler.plan._asdict(),
        }
        fleet, own = spec.prior.measured, map(np.ravel, jax.tree.leaves(spec.theta_prior))
        numbers = *dataclasses.astuple(spec.prior), fleet.weight, fleet.rasch, fleet.scale, *own
        self._prior = np.hstack(numbers)

    def resume(self) -> bool:
        """Restore the run, if the file exists. A file of any other run is refused, not replaced."""
        if not self.path.exists():
            return False
        with open_npz(self.path) as saved:
            if "checkpoint" not in saved:
                raise InputError(f"this is not a checkpoint of `sample`. {_FIX}")
            about, prior = dict(saved.json("checkpoint")), saved["prior"]
            if (saved["format_version"], about.get("release")) != (
                FORMAT_VERSION,
                nrmjax.__version__,
            ):
                raise InputError(
                    "this checkpoint was written by another release of nrmjax, and only that "
                    f"release can resume it. {_FIX}"
                )
            changed = [name for name, value in self._about.items() if about.get(name) != value]
            # A prior that is chosen from the data can differ by rounding between machines.
            if prior.shape != self._prior.shape or not np.allclose(prior, self._prior, 1e-3, 1e-3):
                changed.append("prior")
            if changed:
                raise InputError(
                    f"this checkpoint is of another run, which differs in: {', '.join(changed)}. "
                    + _FIX
                )
            self._sampler.restore(saved)
        return True

    def save(self) -> None:
        began = time.monotonic()
        about = {"checkpoint": as_json(self._about), "prior": self._prior}
        write_npz(self.path, {"format_version": FORMAT_VERSION} | about | self._sampler.arrays())
        now = time.monotonic()
        self._due = now + max(_LEAST_SECONDS, _WORK_PER_WRITE * (now - began))

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.save()
