"""Abilities per group of items: naming the groups, and judging whether they are worth having."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from nrmjax.data.paired import Z95
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError, some
from nrmjax.fitting.abilities.offsets import Offsets, fit_offsets
from nrmjax.fitting.default import fit_default
from nrmjax.fitting.estimate import Estimate
from nrmjax.model.base import Design
from nrmjax.model.equations import option_masks
from nrmjax.model.llm_nrm import LLMNRM, Switches
from nrmjax.model.observation import (
    Cells,
    ObservationRule,
    cell_log_likelihood,
    gather_cells,
    observe,
)
from nrmjax.progress import Tick

MAX_GROUPS = 500
_HELD_OUT = 0.2

Grouping = str | Mapping[str, str] | Sequence[str]


class Groups(NamedTuple):
    names: list[str]
    of_item: Int[np.ndarray, " items"]


def read_groups(abilities: Grouping, data: Responses) -> Groups:
    benchmarks = data.benchmark.tolist()
    if isinstance(abilities, str) or not isinstance(abilities, Iterable):
        if abilities != "benchmark":
            raise InputError(
                f"abilities is {abilities!r}. Give 'benchmark', a dictionary from benchmarks to "
                "groups, or each item's group."
            )
        labels = benchmarks
    elif isinstance(abilities, Mapping):
        if unknown := sorted(map(str, set(abilities) - set(benchmarks))):
            raise InputError(
                f"No benchmark is named {some(unknown)}. There are: {some(np.unique(benchmarks))}."
            )
        labels = [abilities.get(name, name) for name in benchmarks]
    elif len(labels := list(abilities)) != data.n_items:
        raise InputError(
            f"abilities has {len(labels):,} groups for {data.n_items:,} items. Give one each."
        )
    names, of_item = np.unique([str(label) for label in labels], return_inverse=True)
    if not 2 <= len(names) <= MAX_GROUPS:
        raise InputError(
            f"Several abilities need 2 to {MAX_GROUPS} groups of items, and these have "
            f"{len(names):,}. Name other groups, or fit one ability."
        )
    return Groups(names.tolist(), of_item)


def several_abilities(
    data: Responses, rule: ObservationRule, base: Estimate, groups: Groups, tick: Tick, **how: Any
) -> tuple[Offsets, dict[str, Any]]:
    """The offsets, and an account of them that rests on a second fit with some answers hidden."""
    assert base.prior is not None
    found = fit_offsets(data, rule, base, groups.of_item, tick=tick, **how)

    def testing(label: str, done: int | None, total: int | None) -> None:
        tick(f"With answers held out: {label.lower()}", done, total)

    rng = np.random.default_rng(0)
    test = np.stack([rng.random(data.n_items) < _HELD_OUT for _ in range(data.n_llms)])
    test &= rule.observed(data.choice)
    train, switches = data.subset(cells=~test), Switches.of(base.parameters)
    carried = {"start": base.parameters, "earlier": base.prior, "gate": switches.gate}
    carried["tether"] = base.prior.tether
    kinship = base.prior.measured.kinship
    one = fit_default(train, rule, switches, kinship=kinship, tick=testing, **carried, **how)
    several = fit_offsets(train, rule, one, groups.of_item, tick=testing, **how).estimate
    before, after = (
        _item_losses(LLMNRM.from_parameters(design, x.parameters, x.epsilon), data, rule, test)
        for x, design in ((one, Design.of(data)), (several, Design.of(data, groups.of_item)))
    )
    total, count = max(before.sum(), 1e-12), max(int(test.sum()), 1)
    gain, error = (
        (before - after).sum() / total,
        np.std(before - after) * len(before) ** 0.5 / total,
    )
    return found, {
        "groups": groups.names,
        "spread": found.spread,
        "log_loss_one": float(before.sum() / count),
        "log_loss_several": float(after.sum() / count),
        "gain": float(gain),
        "gain_se": float(error),
        "verdict": _verdict(found.spread, gain, error),
    }


def _verdict(spread: dict[str, float], gain: float, error: float) -> str:
    words = {"theta": "ability", "sharpness": "sharpness", "position_bias": "position bias"}
    varying = ", ".join(words[name] for name, value in spread.items() if value > 0)
    effect = (
        f"Letting {' and '.join(varying.rsplit(', ', 1))} differ between groups changes held-out "
        f"log-loss by {-gain:+.2%} (95% interval {-gain - Z95 * error:+.2%} to "
        f"{-gain + Z95 * error:+.2%})."
    )
    if spread["theta"] == 0:
        enough = (
            "One ability is enough: its offsets are no larger than their noise, and shrink to 0."
        )
        return f"{enough} {effect}" if varying else enough
    worth = "are worth having" if gain > Z95 * error else "are not clearly worth having"
    return f"Several abilities {worth}; the offsets' spread is {spread['theta']:.2f}. {effect}"


def _item_losses(
    model: LLMNRM, data: Responses, rule: ObservationRule, test: np.ndarray
) -> Float[np.ndarray, " items"]:
    losses = np.zeros(data.n_items)
    for items, probs in model.prediction_blocks():
        cells = gather_cells(data, rule, items)
        each = _cell_losses(probs, cells, data.key[items], data.n_options[items])
        losses[items] = (np.asarray(each) * test[:, items]).sum(0)
    return losses


@jax.jit
def _cell_losses(probs: Any, cells: Cells, key: Any, n_options: Any) -> jax.Array:
    log_probs = jax.numpy.log(probs.transpose(2, 0, 1) + 1e-30)
    masks = option_masks(key[None], n_options[None], len(log_probs))
    return -cell_log_likelihood(log_probs, observe(cells, *masks))
