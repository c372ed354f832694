"""Tasks without options, their metrics, and items' categories and passages."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nrmjax import InputError
from tests.readers import logs
from tests.readers.logs import BANK, KEYS, inspect_log, lmeval, put, read

SUMS = [(f"What is {n} and {n}?", str(2 * n + 100)) for n in range(4)]


def open_rows(name="none", **metrics):
    return [
        {
            "doc_id": i,
            "doc": {"question": f"What is {i} and {i}?", "answer": "#### 100"},
            "target": "#### 100",
            "arguments": {"gen_args_0": {"arg_0": f"What is {i} and {i}?", "arg_1": {}}},
            "resps": [["It is 100."]],
            "filtered_resps": ["100"],
            "filter": name,
            **dict(zip(metrics, values, strict=True)),
        }
        for i, values in enumerate(zip(*metrics.values(), strict=True))
    ]


def open_log(values, scorer="judge"):
    log = inspect_log("m", [(question, [], 0) for question, _ in SUMS], "AAAA", task="sums")
    for sample, (_, target), value in zip(log["samples"], SUMS, values, strict=True):
        sample |= {"target": target, "scores": {scorer: {"value": value, "answer": "7"}}}
    return log


def test_a_suite_is_whole_only_on_request(tmp_path, capsys):
    lmeval(tmp_path, "m", logs.generated_rows(BANK, "BADC"))
    rows = open_rows("strict", exact_match=[1.0, 0.0, 0.0, 1.0])
    rows += open_rows("loose", exact_match=[1.0, 1.0, 0.0, 1.0])
    lmeval(tmp_path, "m", rows, task="sums", results={"sums": {"exact_match,strict": 0.5}})
    assert set(read(tmp_path).benchmark) == {"quiz"}
    assert "--tasks all" in capsys.readouterr().err
    data = read(tmp_path, tasks="all")
    assert data.scored.tolist() == [False] * 4 + [True] * 4
    assert (data.choice.tolist(), data.partial) == ([[*KEYS, 0, 1, 1, 0]], None)
    assert data.item_info["question"][4:] == tuple(question for question, _ in SUMS)
    assert "1 stated total" in capsys.readouterr().err
    loose = read(tmp_path / "m" / "samples_sums*", tasks="all", filter="loose")
    assert loose.accuracy.tolist() == [0.75]


def test_the_headline_metric_or_the_one_named(tmp_path):
    metrics = {
        "perplexity": [0.1] * 4,
        "wrong_words": [0.2] * 4,
        "em": [True, False, False, False],
        "f1": [1.0, 0.5, 0.25, 0.0],
        "instructions": [[True, False], [True], [False], [True, True]],
        "rouge": [0.0, 0.0, 0.5, 41.0],
        "gap": [0.0, 0.0, -0.5, 1.0],
    }
    declared = [{"metric": name} for name in ("perplexity", "rouge", "em")]
    lmeval(tmp_path, "m", open_rows(**metrics), configs={"quiz": {"metric_list": declared}})
    assert read(tmp_path, tasks="all").credit.tolist() == [[1, 0, 0, 0]]
    data = read(tmp_path, tasks="all", metric="f1")
    assert (data.credit.tolist(), data.runs[0]["metric"]) == ([metrics["f1"]], "f1")
    assert read(tmp_path, tasks="all", metric="instructions").credit.tolist() == [[0.5, 1, 0, 1]]
    with pytest.raises(InputError, match="'gap' is not a score from 0 to 1"):
        read(tmp_path, tasks="all", metric="gap")
    with pytest.raises(InputError, match=r"named 'f2'.*scored by 'em'"):
        read(tmp_path, tasks="all", metric="f2")


def test_a_task_without_scores_is_skipped_aloud(tmp_path):
    lmeval(tmp_path, "m", open_rows(acc=[1, 0]))
    lmeval(tmp_path, "m", open_rows(word_perplexity=[[-3.0, 2]] * 2), task="prose")
    assert read(tmp_path, tasks="all", expect="no score from 0 to 1").n_items == 2


def test_likelihood_tasks_with_one_or_several_right_endings(tmp_path):
    rows = logs.scored_rows(BANK, logs.scores_for(BANK, 0))
    lmeval(tmp_path, "m", [{**row, "acc": 0.375} for row in rows], task="truthful_mc2")
    single = [(f"The last word of line {i} is", ["end"], 0) for i in range(2)]
    lmeval(tmp_path, "m", logs.scored_rows(single, [[-1.0]] * 2), task="words")
    assert read(tmp_path, tasks="all").credit.tolist() == [[0.375] * 4 + [1, 1]]


@given(st.lists(st.floats(0, 1, width=32), min_size=1, max_size=70))
def test_any_scores_come_back_and_agree_with_the_total(tmp_path_factory, values):
    folder = tmp_path_factory.mktemp("open")
    totals = {"results": {"quiz": {"f1,none": float(np.mean(values))}}}
    totals["n-samples"] = {"quiz": {"effective": len(values)}}
    lmeval(folder, "m", open_rows(f1=values), **totals)
    assert read(folder, tasks="all", quiet=True).credit.tolist() == [values]


def test_inspect_partial_credit_and_several_scores(tmp_path):
    path = put(tmp_path / "a.json", open_log(["C", "P", "N", 0.25]))
    with pytest.raises(InputError, match="--tasks all"):
        read(path)
    assert read(path, tasks="all").credit.tolist() == [[1, 0.5, 0, 0.25]]
    put(path, log := open_log([{"strict": k < 1, "loose": k < 3} for k in range(4)]))
    assert read(path, tasks="all").accuracy.tolist() == [0.25]
    assert read(path, tasks="all", metric="loose").accuracy.tolist() == [0.75]
    put(path, log | {"results": {"headline": {"scorer": "judge", "score": "loose"}}})
    assert read(path, tasks="all").accuracy.tolist() == [0.75]


def test_inspect_epochs_of_open_questions_average(tmp_path):
    log = open_log("CCII")
    log["samples"] += open_log("CIPI")["samples"]
    assert read(put(tmp_path / "a.json", log), tasks="all").credit.tolist() == [[1, 0.5, 0.25, 0]]


def test_open_questions_among_multiple_choice(tmp_path):
    log = inspect_log("m", BANK, "BADC")
    log["samples"][0] |= {"choices": None, "target": "Mercury"}
    path = put(tmp_path / "a.json", log)
    assert read(path).items.tolist() == ["2", "3", "4"]
    data = read(path, tasks="all")
    assert (data.items[data.scored].tolist(), data.correct.all()) == (["1"], True)


def test_lighteval_and_helm_open_questions(tmp_path):
    rows = [
        {
            "doc": {"id": str(i), "query": question, "choices": [target], "gold_index": 0},
            "model_response": {"logprobs": [], "text": ["7"]},
            "metric": {"bad_parse": 0.0, "extractive_match": float(i % 2)},
        }
        for i, (question, target) in enumerate(SUMS)
    ]
    pd.DataFrame(rows).to_parquet(path := tmp_path / "details_sums|0.parquet")
    assert read(path, tasks="all").credit.tolist() == [[0, 1, 0, 1]]
    state = logs.helm_state([(question, [target], 0) for question, target in SUMS], "7777")
    state["adapter_spec"]["method"] = "generation"
    names = ("num_references", "exact_match", "f1_score")
    stats = [
        {
            "instance_id": f"id{i}",
            "stats": [
                {"name": {"name": n}, "mean": v} for n, v in zip(names, (1, 0, i / 4), strict=True)
            ],
        }
        for i in range(4)
    ]
    put(tmp_path / "helm" / "per_instance_stats.json", stats)
    path = put(tmp_path / "helm" / "scenario_state.json", state)
    assert read(path, tasks="all").credit.tolist() == [[0, 0.25, 0.5, 0.75]]
    with pytest.raises(InputError, match="--tasks all"):
        read(path)


def test_categories_and_passages_of_the_data(tmp_path):
    rows = logs.generated_rows(BANK, "BADC")
    passages = ["The first short story."] * 2 + ["The second short story.", "N/A"]
    for row, passage, category in zip(rows, passages, "xxyy", strict=True):
        row["doc"] |= {"passage": passage, "category": category}
        row["arguments"]["gen_args_0"]["arg_0"] += passage
    data = read(lmeval(tmp_path, "m", rows))
    assert (data.clusters.tolist(), data.item_info["category"]) == ([0, 0, 1, 2], tuple("xxyy"))


def test_passages_inside_questions_but_not_instructions(tmp_path):
    rule, stories = "Read with care. " * 20, [f"Story {k} goes on. " * 20 for k in range(4)]
    bank = [
        (f"{rule}\n{stories[k]} Who is guest {i}?", ["Ann", "Bo"], 0)
        for i, k in enumerate([0, 1, 0, 2, 1, 3])
    ]
    data = read(put(tmp_path / "a.json", inspect_log("m", bank, "ABABAB")))
    assert data.clusters.tolist() == [0, 1, 0, 2, 1, 3]


def declared(task="quiz", **directions):
    listed = [{"metric": name, "higher_is_better": way} for name, way in directions.items()]
    return {"configs": {task: {"metric_list": listed}}}


def test_credit_is_flipped_where_lower_is_better(tmp_path, capsys):
    rows = open_rows(leaked=[1, 0, 0, 0.25], fluent=[1] * 4)
    data = read(lmeval(tmp_path, "m", rows, **declared(leaked=False, fluent=True)), tasks="all")
    assert data.credit.tolist() == [[0, 1, 1, 0.75]]
    assert (data.runs[0]["higher_is_better"], data.runs[0]["range"]) == (False, [0, 1])
    assert "flipped since lower is better" in capsys.readouterr().err
    unknown = read(lmeval(tmp_path, "n", open_rows(leaked=[1, 0])), tasks="all")
    assert "higher_is_better" not in unknown.runs[0]


def test_options_whose_target_is_to_be_avoided(tmp_path):
    rows = logs.scored_rows(BANK, logs.scores_for(BANK, 0))
    taken = [row.setdefault("stereotyped", row.pop("acc")) for row in rows]
    data = read(lmeval(tmp_path, "m", rows, **declared(stereotyped=False)))
    assert data.credit[0].tolist() == [1 - value for value in taken]


def test_the_runs_of_a_task_show_its_range_together(tmp_path):
    lmeval(tmp_path, "good", open_rows(quality=[50, 100]))
    lmeval(tmp_path, "bad", open_rows(quality=[1, 0]))
    data = read(tmp_path, tasks="all")
    np.testing.assert_allclose(data.credit, [[0.01, 0], [0.5, 1]])
    assert [run["range"] for run in data.runs] == [[0, 100]] * 2
    with pytest.raises(InputError, match="reaches 4, and its range is unknown"):
        read(lmeval(tmp_path, "rated", open_rows(quality=[4, 2])), tasks="all")


def test_no_answer_to_an_open_question_is_not_a_wrong_one(tmp_path):
    rows = open_rows(exact_match=[1, 0, 0, 0])
    rows[2] |= {"resps": [[""]], "filtered_resps": [""]}
    rows[3] |= {"filtered_resps": ["[invalid]"]}
    assert read(lmeval(tmp_path, "m", rows), tasks="all").choice.tolist() == [[0, 1, -2, -2]]


def test_what_repeats_a_run_is_recorded_without_secrets(tmp_path):
    config = {"model_args": "pretrained=m", "gen_kwargs": {"top_p": 0.9, "api_key": "k"}}
    own = {"metadata": {"config_source": "mine/quiz.yaml"}, "unsafe_code": True}
    path = lmeval(tmp_path, "m", open_rows(em=[1, 0]), config=config, configs={"quiz": own})
    (run,) = read(path, tasks="all").runs
    assert (run["gen_kwargs"], run["include_path"], run["unsafe_code"]) == (
        {"top_p": 0.9},
        "mine",
        True,
    )


@pytest.mark.parametrize(
    ("name", "stats", "expected"),
    [
        ("code", {"code_eval_acc": 0, "pass": 1}, 1),
        ("news", {"rouge_l": 0.75, "rouge_2": 0.5}, 0.5),
        ("wmt_14", {"f1_score": 0.75, "bleu_4": 0.25}, 0.25),
        ("stories", {"f1_score": 0.75, "bleu_4": 0.25}, 0.75),
    ],
)
def test_helm_headlines(tmp_path, name, stats, expected):
    state = logs.helm_state([("Go on.", ["so"], 0)], "7")
    state["adapter_spec"]["method"] = "generation"
    listed = [{"name": {"name": metric}, "mean": value} for metric, value in stats.items()]
    put(tmp_path / name / "per_instance_stats.json", [{"instance_id": "id0", "stats": listed}])
    put(tmp_path / name / "scenario_state.json", state)
    assert read(tmp_path, tasks="all").credit.tolist() == [[expected]]
