import dataclasses
import re

import numpy as np
import pytest

from nrmjax.cli.main import main


def heading(path):
    return re.search("<h1>(.*?)</h1>", path.read_text("utf-8"))[1]


def test_a_report_from_a_saved_fit(choice_fit, tmp_path):
    choice_fit[1].save(tmp_path / "fit.npz")
    assert main(["report", str(tmp_path)]) == 0
    assert main(["report", str(tmp_path / "fit.npz"), "--public", "--title", "Q3 <runs>"]) == 0
    assert "item-17" in (tmp_path / "report.html").read_text("utf-8")
    assert "item-17" not in (tmp_path / "public.html").read_text("utf-8")
    assert heading(tmp_path / "public.html") == "Q3 &lt;runs&gt;"


@pytest.mark.parametrize(
    ("benchmarks", "source", "subject"),
    [
        (["arc", "mmlu"], "runs", "arc, mmlu"),
        (["mmlu_pro_law", "mmlu_pro_logic", "mmlu_pro_lit", "mmlu_pro_latin"], "runs", "mmlu_pro"),
        (["law", "logic", "art", "maths"], "qwen2.5-sweep.npz", "qwen2.5-sweep"),
        (["law", "logic", "art", "maths"], "", "art, law and 2 more benchmarks"),
        (["all"], "", "600 items"),
    ],
)
def test_the_title_names_the_data(choice_fit, tmp_path, benchmarks, source, subject):
    fit = choice_fit[1]
    data = dataclasses.replace(fit.responses, benchmark=np.resize(benchmarks, 600))
    settings = {**fit.settings, "source": source}
    dataclasses.replace(fit, responses=data, settings=settings).save(tmp_path / "fit.npz")
    assert main(["report", str(tmp_path)]) == 0
    assert heading(tmp_path / "report.html") == f"14 LLMs on {subject}"


def test_what_is_no_fit_or_no_page_is_refused(choice_fit, tmp_path, capsys):
    choice_fit[0].responses.save(tmp_path / "responses.npz")
    assert main(["report", str(tmp_path / "responses.npz")]) == 2
    assert "not a saved fit" in capsys.readouterr().err
    assert main(["report", str(tmp_path), "-o", str(tmp_path / "responses.npz")]) == 2
    assert "ends in .html" in capsys.readouterr().err
