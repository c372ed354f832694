import numpy as np
import pytest

import nrmjax

pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")


def test_fresh_answers_of_a_fleets_llm_are_seldom_called_different_from_it(choice_fit):
    simulation, fit = choice_fit
    data, rng = simulation.responses, np.random.default_rng(0)
    choice = (np.asarray(simulation.truth.log_probs()) + rng.gumbel(size=(14, 600, 4))).argmax(-1)
    labels = {"items": data.items, "benchmark": data.benchmark, "key": data.key, "n_options": 4}
    new = nrmjax.Responses.from_arrays(
        choice=choice, models=np.char.add("x", data.models), **labels
    )
    scores = nrmjax.score(fit, new, fleet=True)
    rows = [nrmjax.compare(scores, f"x{name}", name).set_index("measure") for name in data.models]
    z = np.array([(x["difference"] / x["se"])["expected_accuracy"] for x in rows])
    assert 0.5 < np.sqrt((z**2).mean()) < 1.3
    direct = nrmjax.compare(new, "xllm-0", "llm-0", bank=fit).set_index("measure")
    np.testing.assert_allclose(direct["se"], rows[0]["se"], rtol=1e-3)
