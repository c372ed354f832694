import numpy as np
import pytest

from nrmjax.data.credit import marks
from nrmjax.report.overlap import MAX_BLOCKS, MAX_GROUPS, overlap_content
from tests import designs


@pytest.mark.parametrize("design", designs.DESIGNS)
def test_the_picture_is_small_and_holds_every_answer(design):
    rng = np.random.default_rng(1)
    bank = designs.simulated(rng, size=60)
    data = designs.cut(bank, design, rng).data
    order = rng.permutation(data.n_llms)
    found = overlap_content(marks(data, "wrong"), order, bank.subject)
    if design == "rectangle":
        assert found is None
        return
    assert len(found["groups"]) <= MAX_GROUPS and len(found["n_items"]) <= MAX_BLOCKS
    assert found["n_items"].sum() == data.answered.any(0).sum()
    count = data.answered.sum(1)[order]
    assert sorted(np.concatenate(found["groups"])) == np.flatnonzero(count).tolist()
    means = [count[members].mean() for members in found["groups"]]
    np.testing.assert_allclose(found["share"] @ found["n_items"], means)
