import numpy as np
import pytest

from nrmjax import InputError, Responses
from nrmjax.data.answers import as_responses

BANK = Responses.from_arrays(
    choice=[[0, 0, 0]], key=[1, 0, 0], n_options=[4, 3, 2], scored=[False, False, True]
)


@pytest.mark.parametrize(
    ("item", "answer", "choice", "credit"),
    [
        *((0, form, 1, 1) for form in (" b", 1, np.int8(1), [1, 6, 2, 1])),
        *((i, form, choice, 0) for i in (0, 2) for form, choice in ((None, -2), (-1, -1))),
        *((2, form, 0, 1) for form in (True, np.True_, 1, 1.0)),
        (2, 0, 1, 0),
        (2, 0.25, 1, 0.25),
        (0, Responses.from_arrays(probs=[[[0.7, 0.1, 0.1, 0.1]]], key=[1]), 0, 0),
    ],
)
def test_each_form_beside_a_narrower_vector(item, answer, choice, credit):
    found = as_responses(BANK, [item, 1], [answer, [0.2, 0.3, 0.5]], "new")
    assert (found.choice[0].tolist(), found.credit[0, 0]) == ([choice, 2], credit)
    assert found.items.tolist() == [f"item-{item}", "item-1"]
    np.testing.assert_allclose(found.probs[0, 1, :3], [0.2, 0.3, 0.5])


@pytest.mark.parametrize(
    ("item", "answer"), [(0, "E"), (0, 4), (0, True), (0, [0.5, 0.5]), (2, "A"), (2, 2), (0, BANK)]
)
def test_an_answer_that_does_not_fit(item, answer):
    with pytest.raises(InputError, match=f"item-{item}"):
        as_responses(BANK, [item], [answer], "new")
