import dataclasses

import numpy as np
import pytest

import nrmjax
from nrmjax.fitting.anchor import anchored

pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")


def on_another_scale(fit, **changes):
    model, covariance = fit.model.rescaled(1.5, 0.7), 1.5**2 * fit.theta_covariance
    return dataclasses.replace(fit, model=model, theta_covariance=covariance, **changes)


def test_the_scale_is_kept_and_predictions_are_not_touched(choice_fit, tmp_path):
    simulation, fit = choice_fit
    anchored(fit, on_another_scale(fit)).save(tmp_path / "fit.npz")
    result = nrmjax.load(tmp_path / "fit.npz")
    np.testing.assert_allclose(result.theta, 1.5 * fit.theta + 0.7, atol=1e-4)
    np.testing.assert_allclose(result.predict(), fit.predict(), atol=1e-5)
    errors = [x.leaderboard()["theta_se"] for x in (result, fit)]
    np.testing.assert_allclose(errors[0], 1.5 * errors[1], rtol=1e-3)
    assert result.settings["anchor"]["drift_rms"] < 1e-4
    assert result.settings["anchor"]["item_drift"] < 1e-4

    new = simulation.responses.subset(llms=[0, 1, 2], items=slice(300))
    ours, plain = (nrmjax.score(x, new)["theta"] for x in (result, fit))
    np.testing.assert_allclose(ours, 1.5 * plain + 0.7, atol=0.02)


def test_rescaling_with_the_gate_open(probs_fit):
    model = probs_fit[1].model
    before, scaled, shifted = (
        np.exp(model.rescaled(*link).log_probs()) for link in ((1, 0), (1.3, 0), (1.3, 0.4))
    )
    np.testing.assert_allclose(scaled, before, atol=1e-5)
    assert np.abs(shifted - before).mean() < 0.002


def test_adding_the_best_llms_does_not_move_the_others(choice_fit):
    simulation, whole = choice_fit
    data, earlier = simulation.responses, whole.theta < np.sort(whole.theta)[-3]
    old = nrmjax.fit(data.subset(cells=earlier[:, None] & np.ones(data.n_items, bool)))
    new = nrmjax.fit(data, anchor=old)
    assert np.abs(whole.theta - old.theta)[earlier].mean() > 0.25
    line = np.polyfit(whole.theta[earlier], old.theta[earlier], 1)
    np.testing.assert_allclose(new.theta[earlier], np.polyval(line, whole.theta[earlier]), atol=0.1)
    assert len(new.settings["anchor"]["drift"]) == 11


def test_an_llm_that_moved_is_flagged_and_does_not_bend_the_link(choice_fit):
    fit = choice_fit[1]
    theta = fit.theta + 2.5 * (np.arange(14) == 4)
    old = dataclasses.replace(fit, model=dataclasses.replace(fit.model, theta=theta))
    result = anchored(fit, old)
    np.testing.assert_allclose(result.theta, fit.theta, atol=0.02)
    assert [k for k, v in result.flags.items() if "drifted" in v] == [fit.responses.models[4]]


@pytest.mark.slow
def test_items_link_fits_that_share_no_llm(choice_fit):
    fit = choice_fit[1]
    strangers = dataclasses.replace(fit.responses, models=np.char.add("x", fit.responses.models))
    new = on_another_scale(fit, responses=strangers)
    result = anchored(new, fit)
    assert result.settings["anchor"]["by"] == "items"
    assert np.abs(result.theta - fit.theta).mean() < 0.25
    apart = dataclasses.replace(strangers, items=np.char.add("x", strangers.items))
    with pytest.raises(nrmjax.InputError, match="nothing links"):
        anchored(dataclasses.replace(new, responses=apart), fit)


def test_items_link_fits_whose_common_llms_are_alike(choice_fit):
    fit = choice_fit[1]
    order = np.argsort(fit.theta)
    alike = order[np.argmin(fit.theta[order[2:]] - fit.theta[order[:-2]]) + np.arange(3)]
    names = fit.responses.models
    names = np.where(np.isin(np.arange(14), alike), names, np.char.add("x", names))
    new = on_another_scale(fit, responses=dataclasses.replace(fit.responses, models=names))
    result = anchored(new, fit)
    assert result.settings["anchor"]["by"] == "items"
    np.testing.assert_allclose(result.theta, fit.theta, atol=0.15)
