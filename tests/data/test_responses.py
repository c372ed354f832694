import io
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib import format as npy

from nrmjax import InputError, NrmjaxWarning, Responses
from nrmjax.data.responses import load_archive
from nrmjax.files.writing import atomic, guard, unguard

PROBS = np.array([[[0.2, 0.6, 0.2], [1, 0, 0]], [[np.nan] * 3, [1, 3, 0]]])
GOOD = {"probs": PROBS, "key": [1, 0], "n_options": [3, 2]}


def changed(value, at=(0, 0, 0)):
    probs = PROBS.copy()
    probs[at] = value
    return {"probs": probs}


def test_probabilities_are_normalised_and_give_the_choices():
    data = Responses.from_arrays(**GOOD)
    np.testing.assert_allclose(data.probs[1, 1], [0.25, 0.75, 0])
    assert data.choice.tolist() == [[1, 0], [-1, 1]]
    assert data.accuracy.tolist() == [1, 0]
    assert PROBS[1, 1, 1] == 3


def test_a_vector_of_zeros_is_unparsed():
    with pytest.warns(NrmjaxWarning, match="unparsed"):
        assert Responses.from_arrays(**GOOD | changed(0, (0, 0))).choice[0, 0] == -2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"key": [1, 2]}, "key 2 is out of range for item 'item-1'"),
        ({"key": [-1, 0]}, "out of range"),
        ({"key": [0.5, 0]}, "whole number"),
        ({"key": [1, 0, 1]}, r"shape \(3,\)"),
        (changed(-0.1), "'llm-0' on item 'item-0'.*negative"),
        (changed(np.inf), "infinite"),
        (changed(np.nan), "NaN while others are not"),
        (changed(0.5, (0, 1, 2)), "past the item's last option"),
        ({"probs": PROBS[0]}, "axes must be"),
        ({"probs": None}, "no responses"),
        ({"choice": [[0, 0], [3, 0]]}, "choice 3 is out of range"),
        ({"models": ["a", "a"]}, "appear twice"),
        ({"probs": np.broadcast_to(0.5, (9000, 900_000, 3))}, "past the limit"),
    ],
)
def test_bad_arrays_are_named(change, message):
    with pytest.raises(InputError, match=message):
        Responses.from_arrays(**GOOD | change)


@given(
    seed=st.integers(0, 999),
    names=st.lists(st.text("aé=\"' ,/"), min_size=3, max_size=3, unique=True),
)
def test_archives_round_trip(tmp_path, seed, names):
    rng = np.random.default_rng(seed)
    n_options = rng.integers(2, 27, 5)
    probs = rng.random((3, 5, n_options.max())) * (np.arange(n_options.max()) < n_options[:, None])
    probs[rng.random((3, 5)) < rng.choice([0, 0.5, 1])] = np.nan
    choice, key = rng.integers(-3, 2, (3, 5)), rng.integers(n_options)
    data = Responses.from_arrays(
        probs=probs, choice=choice, key=key, n_options=n_options, models=names
    )
    data.save(tmp_path / "a.npz")
    again = load_archive(tmp_path / "a.npz")
    for name in ("models", "items", "benchmark", "key", "n_options", "choice", "probs"):
        np.testing.assert_array_equal(getattr(again, name), getattr(data, name))


def test_damaged_archives_are_named(tmp_path):
    path = tmp_path / "a.npz"
    Responses.from_arrays(**GOOD).save(path)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match=r"a\.npz: the file is truncated"):
        load_archive(path)
    np.savez(path, format_version=99, **GOOD)
    with pytest.raises(InputError, match="Upgrade nrmjax"):
        load_archive(path)
    np.savez(path, models=np.array(["a", None], object), **GOOD)
    with pytest.raises(InputError, match="pickled"):
        load_archive(path)


def test_size_is_checked_from_the_header_alone(tmp_path):
    header = io.BytesIO()
    npy.write_array_header_1_0(
        header, {"descr": "|i1", "fortran_order": False, "shape": (20_000, 9)}
    )
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("choice.npy", header.getvalue())
    with pytest.raises(InputError, match="20,000 LLMs is past the limit"):
        load_archive(tmp_path / "a.npz")


def test_an_interrupted_write_leaves_the_earlier_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "a") as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@given(st.text("'=+-@a\t"))
def test_guarded_text_is_no_formula_and_comes_back(text):
    assert not guard(text).startswith(tuple("=+-@\t"))
    assert unguard(guard(text)) == text
