"""lmms-eval, EvalScope, OpenCompass, OLMES and Every Eval Ever."""

import numpy as np
import pytest

from nrmjax import InputError
from tests.readers import logs
from tests.readers.logs import BANK, KEYS, SIZES, lines, put, read

QUESTIONS = tuple(question for question, *_ in BANK)
TARGETS = ["ABCD"[key] for key in KEYS]
EXAMPLE = "Is snow cold?\nA. No\nB. Yes\nAnswer: B\n\n"
PROMPTS = [
    question + "".join(f"\n{letter}) {text}" for letter, text in zip("ABCD", options, strict=False))
    for question, options, _ in BANK
]


def test_lmms_eval(tmp_path):
    replies = ["B", ["It has eight."], "I cannot see it.", "(A)"]
    rows = [
        {
            "doc_id": i,
            "target": TARGETS[i],
            "filtered_resps": replies[i],
            "doc_hash": "same",
            "input": "<image 1> Which is it?\nA. p\nB. q\nC. r\nD. s" if i > 1 else PROMPTS[i],
            "mmmu_acc": {"subdomain": "Art", "answer": TARGETS[i], "parsed_pred": ["BADA"[i]]},
        }
        for i in range(4)
    ]
    put(tmp_path / "x" / "20260101_101010_samples_mmmu_val.jsonl", lines(rows))
    results = {"results": {"mmmu_val": {}}, "config": {"model_args": "pretrained=org/m"}}
    put(tmp_path / "x" / "20260101_101010_results.json", results)
    data = read(tmp_path)
    assert (data.models[0], data.benchmark[0], data.key.tolist()) == ("org/m", "mmmu_val", KEYS)
    assert data.choice.tolist() == [[1, 0, -2, 0]]  # the third was the parser's random draw
    assert set(data.item_info["category"]) == {"Art"}


def test_lmms_eval_scores_inside_objects(tmp_path):
    row = {"target": "Yes", "filtered_resps": "yes", "input": "Is it red?"}
    rows = [row | {"doc_id": i, "perception": {"score": i / 2}} for i in range(3)]
    path = put(tmp_path / "20260101_101010_samples_mme.jsonl", lines(rows))
    assert read(path, tasks="all").credit.tolist() == [[0, 0.5, 1]]


def test_evalscope_repeats_failures_and_settings(tmp_path):
    def write(run, effort):
        reviews, predictions = [], []
        for index, reply in enumerate("BBAADDCA"):
            i = index // 2
            prompt = f"Answer the following multiple choice question. Be brief.\n\n{PROMPTS[i]}"
            messages = [
                {"role": "user", "content": prompt},
                {"role": "assistant", "content": reply},
            ]
            score = {"value": {"acc": float(reply == TARGETS[i])}, "extracted_prediction": reply}
            score |= {"prediction": f"Say the answer is {reply}, so"}
            score |= {"status": "excluded" if index == 0 else "success"}
            sample = {"score": score, "sample_id": index, "group_id": i}
            shared = {"index": index, "messages": messages}
            reviews.append(shared | {"target": [TARGETS[i]], "sample_score": sample})
            output = {"choices": [{"stop_reason": "max_tokens" if index == 7 else "stop"}]}
            predictions.append(shared | {"model": "m", "model_output": output})
        put(tmp_path / run / "reviews/m/quiz_default.jsonl", lines(reviews[::-1]))
        put(tmp_path / run / "predictions/m/quiz_default.jsonl", lines(predictions))
        config = f"generation_config:\n  batch_size: {run}\n  effort: {effort}\nwork_dir: {run}\n"
        put(tmp_path / run / "configs/task_config.yaml", config)

    write("1", "low")
    data = read(tmp_path, expect="cut off")
    assert (data.choice.tolist(), data.n_samples.tolist()) == ([KEYS], [[0, 2, 2, 1]])
    assert (data.item_info["question"], data.benchmark[0]) == (QUESTIONS, "quiz")
    write("2", "high")
    data = read(tmp_path, expect=["cut off", "kept apart"])
    assert data.models.tolist() == ["m [effort=low]", "m [effort=high]"]


@pytest.mark.parametrize("layout", ["keyed", "grouped", "parts", "no results"])
def test_opencompass(tmp_path, layout):
    turns = [{"role": "HUMAN", "prompt": EXAMPLE}, {"role": "BOT", "prompt": "B"}]
    rows = [
        {
            "origin_prompt": [*turns, {"role": "HUMAN", "prompt": prompt}],
            "prediction": reply,
            "gold": t,
        }
        for prompt, reply, t in zip(PROMPTS, ["B", "Surely A", "A", "C."], TARGETS, strict=True)
    ]
    files = {"quiz_0": rows[:3], "quiz_1": rows[3:]} if layout == "parts" else {"quiz": rows}
    for name, part in files.items():
        put(tmp_path / f"predictions/m/{name}.json", dict(enumerate(part)))
    pairs = list(zip("BAAC", TARGETS, strict=True))
    details = [
        {"example_abbr": f"quiz_{i}", "pred": [p], "refr": [t], "is_correct": [p == t]}
        for i, (p, t) in enumerate(pairs)
    ]
    if layout == "keyed":
        details = {
            i: {"origin_prediction": "", "predictions": p, "correct": p == t}
            for i, (p, t) in enumerate(pairs)
        }
        details["type"] = "GEN"
    if layout != "no results":
        put(tmp_path / "results/m/quiz.json", {"accuracy": 75.0, "details": details})
    data = read(tmp_path)
    assert data.choice.tolist() == [[1, -2 if layout == "no results" else 0, 0, 2]]
    assert (data.items.tolist(), data.item_info["question"]) == (list("0123"), QUESTIONS)
    assert (data.models[0], set(data.benchmark), data.key.tolist()) == ("m", {"quiz"}, KEYS)


def test_opencompass_perplexities_give_choices(tmp_path):
    rows = {
        i: {
            f"label: {k}": {"testing input": f"{q} {text}", "PPL": 2.0}
            for k, text in enumerate(options)
        }
        | {"origin_prompt": q, "prediction": 1, "gold": key}
        for i, (q, options, key) in enumerate(BANK)
    }
    data = read(put(tmp_path / "predictions/m/quiz.json", rows))
    assert (data.choice.tolist(), data.key.tolist(), data.probs) == ([[1] * 4], KEYS, None)
    assert data.item_info["options"] == tuple(options for _, options, _ in BANK)


def test_olmes_follows_the_primary_metric(tmp_path):
    raw, baseline = (logs.scores_for(BANK, seed) for seed in (1, 2))
    calibrated = [np.subtract(a, b).tolist() for a, b in zip(raw, baseline, strict=True)]
    rows, requests = [], []
    for i, (question, options, key) in enumerate(BANK):
        ids = {"doc_id": i, "native_id": f"n{i}", "label": key}
        outputs = [
            {"sum_logits": a, "sum_logits_uncond": b}
            for a, b in zip(raw[i], baseline[i], strict=True)
        ]
        metrics = {"predicted_index_raw": 0, "acc_raw": int(np.argmax(raw[i]) == key)}
        metrics["acc_uncond"] = int(np.argmax(calibrated[i]) == key)
        rows.append(ids | {"metrics": metrics, "model_output": outputs})
        asked = ids | {"task_name": "quiz", "doc": {"query": f"Question: {question}\nAnswer:"}}
        requests += [
            asked | {"idx": k, "request": {"continuation": f" {o}"}} for k, o in enumerate(options)
        ]
    summary = {
        "task_name": "quiz",
        "model_config": {"model": "m", "revision": "step1"},
        "metrics": {},
    }
    put(
        tmp_path / "task-000-quiz-metrics.json",
        summary | {"task_config": {"primary_metric": "acc_uncond"}},
    )
    put(tmp_path / "task-000-quiz-predictions.jsonl", lines(rows))
    put(tmp_path / "task-000-quiz-requests.jsonl", lines(requests))
    data = read(tmp_path)
    assert (data.models[0], data.items[0], data.positional.any()) == ("m@step1", "n0", False)
    assert (data.item_info["question"], data.n_options.tolist()) == (QUESTIONS, SIZES)
    np.testing.assert_allclose(data.probs[0], logs.padded(calibrated), rtol=1e-6)
    np.testing.assert_allclose(read(tmp_path, reading="raw").probs[0], logs.padded(raw), rtol=1e-6)


def test_olmes_open_questions(tmp_path):
    rows = [
        {"doc_id": i, "native_id": None, "label": "12", "model_output": [{"continuation": "7"}]}
        | {"metrics": {"num_tokens": 1, "exact_match": 0, "f1": i / 2}}
        for i in range(3)
    ]
    put(
        tmp_path / "task-000-sums-metrics.json",
        {"task_config": {"primary_metric": "f1"}, "metrics": {}},
    )
    put(tmp_path / "task-000-sums-predictions.jsonl", lines(rows))
    assert read(tmp_path, tasks="all").credit.tolist() == [[0, 0.5, 1]]


def test_every_eval_ever_as_converted_from_two_tools(tmp_path):
    def row(model, i, given, said, **more):
        return {
            "model_id": model,
            "evaluation_name": "quiz",
            "sample_id": str(i),
            "input": given,
            "answer_attribution": [{"extracted_value": said, "is_terminal": True}],
            "evaluation": {"score": float(said == TARGETS[i])},
        } | more

    rows = []
    for i, (question, options, key) in enumerate(BANK):
        rows.append(
            row("a", i, {"raw": question, "reference": [TARGETS[i]], "choices": options}, "B")
        )
        prompt = f"<|im_start|>user\n{EXAMPLE}{PROMPTS[i]}<|im_end|>\n<|im_start|>assistant\n"
        given = {"raw": prompt, "reference": [str(key)], "choices": list("ABCD"[: len(options)])}
        rows += [row("b", i, given, "BADA"[i], evaluation_result_id=m) for m in ("acc", "acc_norm")]
    rows[0]["error"] = "timeout"
    data = read(put(tmp_path / "u_samples.jsonl", lines(rows)))
    order = np.argsort(data.items)
    assert dict(zip(data.models, data.choice[:, order].tolist(), strict=True)) == {
        "a": [-1, 1, 1, 1],
        "b": [1, 0, 3, 0],
    }
    assert (data.key[order].tolist(), data.probs) == (KEYS, None)


def converted(folder, name, answers, *, result=None, about=None, choices=None):
    """Every Eval Ever's two files. Each answer is its text and its score."""
    rows = [
        {
            "model_id": "m",
            "evaluation_name": "quiz",
            "sample_id": str(i),
            "input": {"raw": q, "reference": [TARGETS[i]], "choices": choices or options},
            "output": {"raw": [text]},
            "answer_attribution": [],
            "evaluation": {"score": score},
            "metadata": about or {"epoch": "1"},
        }
        for i, ((q, options, _), (text, score)) in enumerate(zip(BANK, answers, strict=True))
    ]
    result = {"evaluation_name": "accuracy on quiz for scorer choice"} | (result or {})
    put(folder / f"{name}.json", {"model_info": {"id": "m"}, "evaluation_results": [result]})
    return put(folder / f"{name}_samples.jsonl", lines(rows))


def test_every_eval_ever_never_reads_a_weak_llm_as_perfect(tmp_path):
    marks = [1, 0, 0, 0]
    judge = {"evaluation_name": "accuracy on quiz for scorer judge"}
    explained = [(f"The right answer is {t}.", m) for t, m in zip(TARGETS, marks, strict=True)]
    assert read(converted(tmp_path, "a", explained, result=judge)).credit.tolist() == [marks]
    same = [("so it fell", mark) for mark in marks]
    assert read(converted(tmp_path, "b", same, choices=["so it fell"] * 2)).credit.tolist() == [
        marks
    ]
    cut = [(f"Maybe the answer is {t}, but then", 0) for t in TARGETS]
    about = {"epoch": "1", "stop_reason": "max_tokens"}
    assert read(converted(tmp_path, "c", cut, about=about)).choice.tolist() == [[-2] * 4]
    with pytest.raises(InputError, match="3 of 4 answers"):
        read(converted(tmp_path, "d", list(zip(TARGETS, marks, strict=True))))


def test_every_eval_ever_keeps_efforts_apart_and_disbelieves_placeholders(tmp_path):
    for effort in ("low", "high"):
        plan = {"generation_args": {"eval_plan": {"config": {"effort": f'"{effort}"'}}}}
        converted(tmp_path, effort, [(t, 1) for t in TARGETS], result={"generation_config": plan})
    assert read(tmp_path, expect="kept apart").models.tolist() == [
        "m [effort=high]",
        "m [effort=low]",
    ]
    about = {"lm_eval_metrics": '{"bleu": ["said", "wanted"]}'}
    with pytest.raises(InputError, match="no score from 0 to 1"):
        read(
            converted(tmp_path, "x", [("said", 0)] * 4, about=about, choices=["said"]), tasks="all"
        )


def test_opencompass_judges_and_repeats(tmp_path):
    rows = [
        {"origin_prompt": prompt, "prediction": "I would say so.", "gold": target}
        for prompt, target in zip(PROMPTS * 2, TARGETS * 2, strict=True)
    ]
    put(tmp_path / "predictions/m/quiz.json", dict(enumerate(rows)))
    details = {k: {"origin_prompt": "Grade.", "prediction": v} for k, v in enumerate("AABBABBB")}
    put(tmp_path / "results/m/quiz.json", {"accuracy (2 runs average)": 37.5, "details": details})
    assert read(tmp_path).credit.tolist() == [[1, 0.5, 0, 0]]


def test_evalscope_last_capital_is_no_answer(tmp_path):
    said = [
        ("C", "Sorry, I Cannot tell."),
        ("A", "I would go with A"),
        ("D", "No Data."),
        ("C", "C"),
    ]
    rows = [
        {"index": i, "target": TARGETS[i], "input": PROMPTS[i]}
        | {"sample_score": {"score": {"value": {"acc": float(a == TARGETS[i])}}}}
        for i, (a, _) in enumerate(said)
    ]
    for row, (answer, reply) in zip(rows, said, strict=True):
        row["sample_score"]["score"] |= {"extracted_prediction": answer, "prediction": reply}
    assert read(put(tmp_path / "reviews/m/q.jsonl", lines(rows))).choice.tolist() == [
        [-2, 0, -2, 2]
    ]


def test_olmes_keeps_both_splits(tmp_path):
    for k, split in enumerate(("test", "dev")):
        outputs = [{"sum_logits": -1.0 - k, "num_chars": 2}, {"sum_logits": -1.5, "num_chars": 2}]
        row = {"doc_id": 0, "native_id": 0, "label": 0, "model_output": outputs}
        row["metrics"] = {"predicted_index_raw": k, "acc_raw": 1 - k}
        put(tmp_path / f"task-00{k}-quiz-predictions.jsonl", lines([row]))
        summary = {"task_name": "quiz", "model_config": {"model": "m"}, "metrics": {}}
        put(tmp_path / f"task-00{k}-quiz-metrics.json", summary | {"task_config": {"split": split}})
    data = read(tmp_path, expect="option letters")
    assert (data.benchmark.tolist(), data.choice.tolist()) == (["quiz/test", "quiz/dev"], [[0, 1]])


def test_lmms_eval_takes_a_metric_that_covers_every_item(tmp_path):
    row = {"target": "Yes", "filtered_resps": "yes", "input": "Is it red?"}
    rows = [row | {"doc_id": i, "ab"[i % 2]: i / 4} for i in range(4)]
    for given in (rows, [row | {"average": row["doc_id"] / 4} for row in rows]):
        path = put(tmp_path / "20260101_101010_samples_stars.jsonl", lines(given))
        assert read(path, tasks="all").credit.tolist() == [[0, 0.25, 0.5, 0.75]]
