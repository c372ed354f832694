import dataclasses
import subprocess
import sys

import numpy as np
import pytest

import nrmjax
from nrmjax.cli.main import main
from nrmjax.files.writing import write_csv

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
    np.testing.assert_allclose(direct["se"], rows[0]["se"], rtol=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("items", [slice(None), slice(0, 600, 10)])
def test_a_member_is_known_by_its_answers_and_not_by_its_name(choice_fit, tmp_path, items):
    fit = choice_fit[1]
    nrmjax.Bank.from_fit(fit).save(path := tmp_path / "bank.npz")
    data = fit.responses.subset(items=items)
    copies = dataclasses.replace(data, models=np.char.add("x", data.models))
    for bank in (fit, nrmjax.Bank.load(path)):
        tables = [nrmjax.compare(copies, f"x{name}", name, bank=bank) for name in data.models]
        assert sum((table["verdict"] != "not shown").any() for table in tables) <= 1
        if bank is fit or items == slice(None):
            assert not any(table["difference"].any() for table in tables)
            assert nrmjax.score(bank, copies)["flags"].str.contains("in the fleet").all()
    namesakes = dataclasses.replace(data, choice=np.where(data.correct, data.choice, np.int8(0)))
    assert not nrmjax.score(fit, namesakes)["flags"].str.contains("in the fleet").any()


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["sample", "ranking"])
def test_two_checkpoints_scores_are_paired_through_their_file(choice_fit, tmp_path, capsys, rule):
    simulation, fit = choice_fit
    items, rng = nrmjax.select(fit, 200, rule=rule), np.random.default_rng(0)
    data = simulation.responses.subset(llms=[3], items=items["item"].tolist())
    shown = {"scores": [], "answers": []}
    for gain in [0.0] * 20 + [0.35] * 20:
        slips = rng.random((2, 200)) < 0.03
        choice = np.where(slips, rng.integers(4, size=(2, 200)), data.choice)
        choice[0] = np.where(rng.random(200) < gain, data.key, choice[0])
        names = np.array(["late", "early"])
        two = dataclasses.replace(data, choice=choice.astype(np.int8), models=names)
        scores = nrmjax.score(fit, two, items=items if rule == "sample" else None)
        for name, source in (("scores", scores), ("answers", two)):
            row = nrmjax.compare(source, *names).iloc[
                -1 if name == "scores" and rule == "sample" else 0
            ]
            shown[name].append(row["verdict"] != "not shown")
    assert sum(shown["scores"][:20]) <= 3
    assert sum(shown["scores"][20:]) >= sum(shown["answers"][20:]) - 5 > 5
    write_csv(scores, tmp_path / "scores.csv")
    assert main(["compare", str(tmp_path / "scores.csv"), "--models", *names]) == 0
    assert f"{nrmjax.compare(scores, *names)['low'][0]:+.3f}" in capsys.readouterr().out


@pytest.mark.slow
def test_comparing_answers_imports_no_jax(choice_fit, tmp_path):
    data = choice_fit[0].responses.subset(llms=[0, 1])
    data.save(path := tmp_path / "runs.npz")
    script = (
        "import sys; from nrmjax.cli.main import main;"
        "assert main(['compare', sys.argv[1]]) == main(['track', sys.argv[1]]) == 0;"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, str(path)], check=True, capture_output=True)
