import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nrmjax
from nrmjax.readers.tables.write import write
from tests.readers.logs import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")


def fleet(seed, share_scored):
    rng = np.random.default_rng(seed)
    scored, shape = rng.random(8) < share_scored, (3, 8)
    sizes = np.where(scored, 2, rng.integers(2, 6, 8))
    choice = rng.integers(-3, sizes, shape)
    probs = rng.random((*shape, sizes.max())) * (np.arange(sizes.max()) < sizes[:, None])
    probs[(rng.random(shape) < 0.5) | scored] = np.nan
    return nrmjax.Responses.from_arrays(
        key=np.where(scored, 0, rng.integers(0, sizes)),
        n_options=sizes,
        choice=choice,
        probs=probs,
        scored=scored,
        partial=np.where(pooled := rng.random(shape) < 0.4, rng.random(shape), np.nan),
        n_samples=3 * (pooled := pooled & np.isnan(probs[:, :, 0])),
        letter_mass=np.where(pooled, 2 / 3, np.nan) if pooled.any() else None,
        gaps=[
            {"kind": "skipped", "model": m, "benchmark": None, "source": "s", "detail": "Why."}
            for m in ("llm-1", "absent", None)[: seed % 4]
        ],
        benchmark=rng.choice(["a", "b"], 8),
        item_info={
            "cluster": ["p", *rng.choice(["p", "q", None], 7)],
            "category": ["law", *rng.choice(["law", "art", None], 7)],
        },
    )


def assert_equal(found, data):
    np.testing.assert_array_equal(found.scored, data.scored)
    np.testing.assert_array_equal(found.credit, data.credit)
    assert_same(found, data)
    assert found.gaps == data.gaps


@pytest.mark.slow
@settings(max_examples=40)
@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 0.5, 1]))
def test_a_frame_reads_back_the_same(seed, share_scored):
    data = fleet(seed, share_scored)
    assert_equal(nrmjax.read(data.to_frame(), quiet=True), data)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_scored_items_in_files(tmp_path, suffix):
    write(data := fleet(0, 0.5), path := tmp_path / f"t.{suffix}")
    assert_equal(nrmjax.read(path), data)


def test_the_frame_is_the_long_table():
    data = nrmjax.Responses.from_arrays(key=[1, 0], choice=[[1, -2], [-1, 2]], n_options=[2, 3])
    rows = data.to_frame()[["model", "item", "key", "n_options", "choice"]].to_numpy().tolist()
    assert rows == [
        ["llm-0", "item-0", "B", 2, "B"],
        ["llm-0", "item-1", "A", 3, "unparsed"],
        ["llm-1", "item-1", "A", 3, "C"],
    ]
