import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nrmjax import InputError
from nrmjax.tracking.order import in_order

NAN = float("nan")


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        (["step-900", "step-1000", "step-10000"], [900, 1000, 10000]),
        (["pythia-1.4b (revision=step512)", "pythia-1.4b (revision=step3000)"], [512, 3000]),
        (["base", "run/checkpoint-50", "run/checkpoint-200", "final"], [NAN, 50, 200, NAN]),
        (["gpt-base-500", "gpt-base-2k", "gpt-base-1.5M"], [500, 2000, 1.5e6]),
        (["loss=0.9-step=2", "loss=0.4-step=10"], [2, 10]),
        (["stage1-step900-tokens4B", "stage2-step100-tokens1B"], [1, 2]),
        (["epoch1_step5", "epoch1_step9", "epoch2_step5"], [NAN] * 3),
        (["llama-3-8b-20", "llama-3-8b-100", "llama-3-8b-last"], [20, 100, NAN]),
        (["iter_0000999", "iter_0001000"], [999, 1000]),
        (["step 2,000", "step 10,000"], [2000, 10000]),
    ],
)
@given(seed=st.integers(0, 20))
def test_names_in_any_order(names, steps, seed):
    shuffled = np.random.default_rng(seed).permutation(names).tolist()
    order, found = in_order(shuffled)
    assert [shuffled[j] for j in order] == names
    np.testing.assert_array_equal(found, steps)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["alpha", "beta"], "no step in the name of 'alpha', 'beta'"),
        (["step-1", "step-2", "llama-3-8b"], "no step in the name of 'llama-3-8b'"),
        (["a-step-1", "b-step-1", "a-step-2"], "one run at a time"),
    ],
)
def test_names_that_give_no_order_are_refused(names, message):
    with pytest.raises(InputError, match=message):
        in_order(names)
