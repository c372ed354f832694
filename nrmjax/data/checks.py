"""Turn users' arrays into the clean ones that `Responses` holds, or say what is wrong."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float32, Int8, Int64, Shaped

from nrmjax.data.limits import MAX_NAME_LENGTH, MAX_OPTIONS
from nrmjax.errors import InputError, some, warn

MISSING = -1  # never asked, or the request failed
UNPARSED = -2  # answered, but no option could be read from the answer
WRONG = -3  # known to be wrong, option not recorded

Place = Callable[..., str]


def array(name: str, value: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """`value` as a numeric array. Masked entries become NaN."""
    if np.ma.isMaskedArray(value):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        result = np.asarray(value)
        if result.dtype.kind == "O":
            result = result.astype(float)
        elif result.dtype.kind == "V":  # bfloat16 and its kin
            result = result.astype(np.float32)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} is not a rectangular array of numbers. Pad short rows to one length."
        ) from None
    if result.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, not {result.dtype}. Options count from 0.")
    if shape is not None:
        same_shape(name, result.shape, shape)
    return result


def same_shape(name: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if tuple(shape) != tuple(expected):
        raise InputError(
            f"{name} has shape {tuple(shape)}, but the responses call for {tuple(expected)}. "
            "The axes are (LLMs, items, options), in that order."
        )


def names(name: str, value: Any, count: int) -> Shaped[np.ndarray, " count"]:
    listed = np.asarray([value] * count if isinstance(value, str) else value, dtype=object)
    same_shape(name, listed.shape, (count,))
    texts = [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in listed]
    longest = max(texts, key=len)
    if len(longest) > MAX_NAME_LENGTH:
        raise InputError(
            f"{name}: {longest[:40]!r}… is longer than the limit of {MAX_NAME_LENGTH} "
            "characters. Use a short id."
        )
    return np.array(texts, dtype=str)


def distinct(what: str, labels: list[str]) -> None:
    repeated = [label for label, count in Counter(labels).items() if count > 1]
    if repeated:
        raise InputError(f"These {what} appear twice: {some(repeated)}. Give each its own name.")


def whole(name: str, values: np.ndarray, place: Place) -> Int64[np.ndarray, " items"]:
    bad = ~np.isfinite(values) | (values != np.round(values))
    if bad.any():
        i = int(bad.argmax())
        raise InputError(f"{name} is {values[i]} for {place(i)}. It must be a whole number.")
    return np.clip(values.astype(float), -(2**31), 2**31).astype(np.int64)


def option_counts(
    n_options: Any, key: np.ndarray, probs: np.ndarray | None, choice: np.ndarray | None
) -> np.ndarray:
    """The options per item: as given, or else as many as the responses show."""
    if n_options is not None:
        given = array("n_options", n_options)
        if given.ndim == 0:
            return np.full(key.shape, given)
        same_shape("n_options", given.shape, key.shape)
        return given
    if probs is not None:
        seen = np.zeros(probs.shape[1:], bool)
        for row in probs:
            seen |= ~np.isnan(row)
        return probs.shape[2] - seen[:, ::-1].argmax(1)
    assert choice is not None
    top = int(np.clip(np.fmax.reduce(choice, axis=None, initial=0), 0, MAX_OPTIONS - 1))
    if key.max() > top + 1:
        raise InputError(
            f"key is {key.max()} for the item at index {key.argmax()}, but no choice is above "
            f"{top}. Keys count from 0; if there are that many options, give n_options."
        )
    if key.min() > 0 and key.size >= 20 and not (choice == 0).any():
        warn("No key and no choice is 0. Options count from 0: if yours count from 1, subtract 1.")
    return np.full(key.shape, max(2, top + 1, key.max() + 1))


def keys(key: np.ndarray, n_options: np.ndarray, place: Place) -> None:
    bad = (n_options < 2) | (n_options > MAX_OPTIONS)
    if bad.any():
        i = int(bad.argmax())
        raise InputError(
            f"n_options is {n_options[i]} for {place(i)}. An item needs 2 to {MAX_OPTIONS} "
            "options: correct the count or leave the item out."
        )
    bad = (key < 0) | (key >= n_options)
    if bad.any():
        i = int(bad.argmax())
        raise InputError(
            f"key {key[i]} is out of range for {place(i)}, which has {n_options[i]} options. "
            f"Keys count from 0, so it must be 0 to {n_options[i] - 1}."
        )


def choices(choice: np.ndarray, n_options: np.ndarray, place: Place) -> Int8[np.ndarray, "j i"]:
    clean = np.empty(choice.shape, np.int8)
    for j, row in enumerate(choice):
        row = np.where(np.isnan(row), MISSING, row.astype(float))
        bad = (row < WRONG) | (row >= n_options) | (row != np.round(row))
        if bad.any():
            i = int(bad.argmax())
            raise InputError(
                f"choice {row[i]:g} is out of range for {place(i, j)}, which has {n_options[i]} "
                "options. Choices count from 0; use -1 for missing and -2 for unparsed."
            )
        clean[j] = row
    return clean


def probabilities(
    probs: np.ndarray, n_options: np.ndarray, place: Place, *, reuse: bool
) -> tuple[Float32[np.ndarray, "j i k"], Bool[np.ndarray, "j i"]]:
    """Normalised vectors, NaN where there is none, and the cells that were zero throughout."""
    width = int(n_options.max())
    if width > probs.shape[2]:
        raise InputError(
            f"n_options is {width} for {place(int(n_options.argmax()))}, but probs has only "
            f"{probs.shape[2]} options. Pad probs with zeros to the largest count."
        )
    valid = np.arange(probs.shape[2]) < n_options[:, None]
    shape = (*probs.shape[:2], width)
    in_place = reuse and probs.dtype == np.float32 and probs.shape == shape
    clean = probs if in_place else np.empty(shape, np.float32)
    empty = np.zeros(shape[:2], bool)
    for j, row in enumerate(probs):
        row = row.astype(np.result_type(row.dtype, np.float32))
        unknown = np.isnan(row)
        missing = np.einsum("ik->i", ~unknown & valid) == 0
        for bad, problem in (
            (np.isinf(row), "is infinite. If these are log-probabilities, pass np.exp of them"),
            (row < 0, "is negative. If these are log-probabilities, pass np.exp of them"),
            (
                unknown & valid & ~missing[:, None],
                "is NaN while others are not. Make the whole cell NaN if it is missing",
            ),
            ((row > 0) & ~valid, "lies past the item's last option. Correct n_options"),
        ):
            if bad.any():
                i, k = np.argwhere(bad)[0]
                raise InputError(f"The probability of option {k} for {place(i, j)} {problem}.")
        row[unknown] = 0
        total = np.einsum("ik->i", row)
        empty[j] = (total == 0) & ~missing
        # Vectors that already sum to one are left alone, so saving and reading changes no bit.
        total[np.abs(total - 1) < 1e-6] = 1
        total[total == 0] = np.nan
        clean[j] = row[:, :width] / total[:, None]
    return clean, empty


def scores(
    scored: Bool[np.ndarray, " i"],
    partial: Float32[np.ndarray, "j i"] | None,
    choice: Int8[np.ndarray, "j i"],
    key: np.ndarray,
    n_options: np.ndarray,
    place: Place,
) -> Float32[np.ndarray, "j i"] | None:
    """The scores strictly between 0 and 1, if any. `choice` is set to whichever is nearer."""
    if (bad := scored & ((key != 0) | (n_options != 2))).any():
        raise InputError(f"{place(int(bad.argmax()))} is scored: give it key 0 and n_options 2.")
    if scored.any():
        choice[(choice == WRONG) & scored] = 1
    if partial is None:
        return None
    given = ~np.isnan(partial)
    if (bad := given & ~((partial >= 0) & (partial <= 1))).any():
        j, i = np.argwhere(bad)[0]
        raise InputError(
            f"partial is {partial[j, i]:g} for {place(i, j)}. It must be from 0 to 1, or NaN."
        )
    # A wrong option that is on record stays so, unless every repeat was right.
    named = ~scored & (choice >= 0) & np.where(choice == key, partial > 0, partial < 1)
    nearer = np.where(partial >= 0.5, key, np.where(scored, 1, WRONG))
    np.copyto(choice, nearer, "unsafe", where=given & ~named)
    between = (partial > 0) & (partial < 1)
    return np.where(between, partial, np.float32(np.nan)) if between.any() else None
