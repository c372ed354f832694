"""Inspect, lighteval, HELM, the MMLU scripts and API output."""

from math import log

import numpy as np
import pandas as pd
import pytest

from nrmjax import InputError
from tests.readers import logs
from tests.readers.logs import BANK, KEYS, SIZES, STAMP, completion, inspect_log, put, read

SCORES = logs.scores_for(BANK, 1)


def test_inspect_json_and_zstd_agree(tmp_path):
    log = inspect_log("openai/m", BANK, ["C", "", "D", "A, C"])
    plain = read(put(tmp_path / "a.json", log))
    assert (plain.choice.tolist(), plain.key.tolist()) == ([[2, -2, 3, -2]], KEYS)
    logs.assert_same(read(put(tmp_path / "b.eval", logs.eval_file(log))), plain, runs=False)


def test_inspect_epochs_become_frequencies(tmp_path):
    log = inspect_log("m", BANK, "BADC", "BBDC", ["A", "B", "", "C"])
    data = read(put(tmp_path / "a.json", log))
    np.testing.assert_allclose(data.credit, [[2 / 3, 1 / 3, 2 / 3, 1]], 1e-6)
    assert data.n_samples.tolist() == [[3, 3, 2, 3]]
    np.testing.assert_allclose(data.probs[0, :2], [[1 / 3, 2 / 3, 0, 0]] * 2)


def test_inspect_logprobs_solver_shuffle_and_failures(tmp_path):
    for shuffle in (False, True):
        log_ = inspect_log("m", BANK, "BADC", shuffle=shuffle)
        top = [(" B", log(0.6)), (" C", log(0.2)), (" the", log(0.1))]
        log_["samples"][0]["output"] = completion(["ANSWER", ":", " B"], top)
        log_["samples"][1]["scores"], log_["status"] = None, "error"
        data = read(put(tmp_path / "a.json", log_), expect="did not finish")
        assert data.items.tolist() == ["1", "3", "4"]
        assert data.positional.all() != shuffle
        assert data.has_probs.sum() == (not shuffle)
        if not shuffle:
            np.testing.assert_allclose(data.probs[0, 0], [0, 0.75, 0.25, 0])


def lighteval_rows(layout):
    for number, ((question, options, key), scores) in enumerate(zip(BANK, SCORES, strict=True)):
        listed = "".join(
            f"\n{letter}. {text}" for letter, text in zip("ABCD", options, strict=False)
        )
        prompt, choices = (
            f"Choose.\n\n{question}{listed}\nAnswer:",
            [" A", " B", " C", " D"][: len(options)],
        )
        common = {"instruction": "Choose.\n\n", "choices": choices}
        metrics = {"acc": int(np.argmax(scores) == key)}
        if layout == "nested":
            doc = {**common, "id": str(number), "query": prompt, "gold_index": key}
            response = {"logprobs": scores + [-1.0] * len(scores), "text": ["-"]}
            yield {"doc": doc, "model_response": response, "metric": metrics}
        elif layout == "v1":
            yield {**common, "example": prompt, "gold": key, "predictions": scores, **metrics}
        else:
            row = {**common, "example": prompt, "gold_index": [key], "metrics": metrics}
            row["predictions"] = [[score, 0.0] for score in scores]
            yield {k: str(v) for k, v in row.items()} if layout == "repr" else row


@pytest.mark.parametrize("layout", ["flat", "repr", "nested", "v1"])
def test_lighteval(tmp_path, layout, capsys):
    path = put(tmp_path / f"details/org/m/{STAMP}/details_suite|quiz|3_{STAMP}.parquet", b"")
    pd.DataFrame(lighteval_rows(layout)).to_parquet(path)
    data = read(tmp_path)
    assert (data.models[0], data.benchmark[0], data.runs[0]["shots"]) == ("org/m", "quiz", 3)
    np.testing.assert_allclose(data.probs[0], logs.padded(SCORES), rtol=1e-6)
    assert data.item_info["question"] == tuple(question for question, *_ in BANK)
    assert data.key.tolist() == KEYS
    assert "on 4 of 4 answers" in capsys.readouterr().err


def test_lighteval_generated(tmp_path):
    rows = list(lighteval_rows("nested"))
    for row, text in zip(rows, ["So the answer is B.", "Hmm", "(A)", "C"], strict=True):
        row["model_response"], row["metric"] = {"logprobs": [], "text": [text]}, {"length": 7}
    pd.DataFrame(rows).to_parquet(tmp_path / "details_quiz|0.parquet")
    assert read(tmp_path).choice.tolist() == [[1, -2, 0, 2]]


def test_helm_joint_and_display_files_agree(tmp_path):
    state = logs.helm_state(BANK, [" B", " M", "D", " A"])
    state["request_states"].append({**state["request_states"][0]})
    state["request_states"][-1]["instance"] = {"id": "id0", "perturbation": {"name": "typos"}}
    spec = {"name": "quiz:topic=x,method=multiple_choice_joint,model=org_helm", "scenario_spec": {}}
    for name in "ab":
        put(tmp_path / name / "run_spec.json", {**spec, "adapter_spec": state["adapter_spec"]})
    put(tmp_path / "a" / "scenario_state.json", state)
    put(tmp_path / "b" / "instances.json", [s["instance"] for s in state["request_states"]])
    shown = [
        {"instance_id": f"id{i}", "predicted_text": "?", "mapped_output": text}
        for i, text in enumerate(["Mercury", None, "Nile", "Neon"])
    ]
    put(tmp_path / "b" / "display_predictions.json", shown)
    data = read(tmp_path / "a")
    assert (data.choice.tolist(), data.benchmark[0]) == ([[1, -2, 3, 0]], "quiz:topic=x")
    logs.assert_same(read(tmp_path / "b"), data, runs=False)


def test_helm_separate_takes_the_mean_over_tokens(tmp_path):
    state = logs.helm_state(BANK, SCORES, "multiple_choice_separate_original")
    data = read(put(tmp_path / "scenario_state.json", state))
    np.testing.assert_allclose(data.probs[0], logs.padded(SCORES), rtol=1e-6)
    assert not data.positional.any()


def test_original_mmlu(tmp_path):
    table = pd.DataFrame([[q, *options, "ABCD"[k]] for q, options, k in BANK if len(options) == 4])
    probs = np.array([[0.1, 0.6, 0.2, 0.1], [0.25] * 4, [0.7, 0.1, 0.1, 0.1]])
    table["org/m_correct"] = [True, False, False]
    table.to_csv(put(tmp_path / "bare" / "physics.csv", ""), index=False)
    for k, letter in enumerate("ABCD"):
        table[f"org/m_choice{letter}_probs"] = probs[:, k]
    table.to_csv(put(tmp_path / "results_org" / "m" / "physics.csv", ""), index=False)
    data = read(tmp_path / "results_org")
    assert (data.models[0], data.benchmark[0]) == ("org/m", "mmlu_physics")
    assert (data.choice.tolist(), data.letter_mass) == ([[1, -2, 0]], None)
    np.testing.assert_allclose(data.probs[0, [0, 2]], probs[[0, 2]], rtol=1e-6)
    assert read(tmp_path / "bare").choice.tolist() == [[1, -3, -3]]


def test_mmlu_pro(tmp_path):
    rows = [
        {"question_id": i, "question": q, "options": o, "answer": "ABCD"[k], "pred": pred}
        | {"answer_index": k}
        for i, ((q, o, k), pred) in enumerate(zip(BANK, ["B", "D", None, "A"], strict=True))
    ]
    data = read(put(tmp_path / "model_outputs_my_llm_5shots.json", ["total", *rows]))
    assert (data.models[0], data.runs[0]["shots"]) == ("my_llm", 5)
    assert (data.choice.tolist(), data.n_options.tolist()) == ([[1, -2, -2, 0]], SIZES)


def test_batch_output(tmp_path):
    top = [("B", log(0.5)), ("ĠB", log(0.1)), ("a", log(0.2)), ("The", log(0.05)), ("C", -9999.0)]
    bodies = {
        "top-k": completion(["<think>", "A", "</think>", "B"], top),
        "bare": completion(["C"], [("C", 0.0), ("A", -9999.0)]),
        "artefact": completion(["A"], [("B", 0.0), ("A", 0.0)]),
        "words": completion("A cat, I think. Answer: **D**"),
        "refusal": completion("I cannot say."),
    }
    failed = logs.lines([{"custom_id": "lost", "response": None, "error": {"code": "x"}}])
    path = put(tmp_path / "out.jsonl", failed + logs.batch(bodies))
    with pytest.raises(InputError, match="--key-file"):
        read(path)
    keys = put(tmp_path / "key.csv", "item,key\nlost,A\n" + "".join(f"{n},B\n" for n in bodies))
    with pytest.raises(InputError, match="--n-options"):
        read(path, key_file=keys)
    data = read(tmp_path, key_file=keys, n_options=4)
    assert data.choice.tolist() == [[1, 2, 0, 3, -2]]
    assert data.has_probs.tolist() == [[True, False, False, False, False]]
    np.testing.assert_allclose(data.probs[0, 0], [0.25, 0.75, 0, 0])
    assert data.unreported[0, 0].tolist() == [False, False, True, True]
    assert (data.letter_mass[0, 0], data.bound[0, 0]) == pytest.approx((0.8, 0.05))


def test_the_end_token_after_a_lone_letter(tmp_path):
    body = completion(["B"], [("B", log(0.6)), ("A", log(0.2))])
    body["choices"][0]["logprobs"]["content"].append({"token": "<|im_end|>", "top_logprobs": []})
    keys = pd.DataFrame({"item": ["x"], "key": "A", "n_options": 2})
    data = read(put(tmp_path / "out.jsonl", logs.batch({"x": body})), key_file=keys)
    np.testing.assert_allclose(data.probs[0, 0], [0.25, 0.75])


def test_numbered_replies_are_not_guessed(tmp_path):
    path = put(tmp_path / "out.jsonl", logs.batch({"x": completion("1"), "y": completion("2")}))
    keys = pd.DataFrame({"item": ["x", "y"], "key": ["A", "B"]})
    with pytest.raises(InputError, match="from 0 or from 1"):
        read(path, key_file=keys, n_options=4)
    assert read(path, key_file=keys, n_options=2).choice.tolist() == [[0, 1]]
    assert read(path, key_file=keys, n_options=4, count_from=0).choice.tolist() == [[1, 2]]


@pytest.mark.parametrize("where", ["plan", "explanation"])
def test_inspect_solver_shuffle_is_found_wherever_it_is_logged(tmp_path, where):
    document = inspect_log("m", BANK, "BADC", kwargs={"shuffle": where == "plan"})
    for sample in document["samples"]:
        reply = completion([sample["target"]], [("A", log(0.3)), ("B", log(0.3))])
        sample["output"] = reply
        if where == "explanation":
            sample["scores"]["choice"]["explanation"] = "Choices were shuffled before generating"
    data = read(put(tmp_path / "log.json", document))
    assert (data.probs, data.positional.any(), data.correct.all()) == (None, False, True)


def test_inspect_options_in_the_input_and_whole_replies(tmp_path):
    document = inspect_log("m", BANK, "BBDC")
    for sample in document["samples"]:
        listed = zip("ABCD", sample.pop("choices"), strict=False)
        sample["input"] += "".join(f"\n{letter}) {text}" for letter, text in listed)
        score = sample.pop("scores")["choice"]
        sample["score"] = {**score, "answer": f"ANSWER: {score['answer']}"}
    data = read(put(tmp_path / "log.json", document))
    assert (data.choice.tolist(), data.n_options.tolist()) == ([[1, 1, 3, 2]], SIZES)
    assert data.item_info["question"] == tuple(question for question, *_ in BANK)


def test_lighteval_prompt_that_is_all_instruction_and_several_samples(tmp_path):
    rows = list(lighteval_rows("nested"))
    for row in rows:
        row["doc"] |= {
            "instruction": row["doc"]["query"],
            "specific": {"extracted_predictions": ["A"]},
        }
        row["model_response"] = {"logprobs": [], "text": ["Answer: B", "(B)", "B", "A"]}
    pd.DataFrame(rows).to_parquet(tmp_path / "details_gpqa__diamond__0.parquet")
    data = read(tmp_path)
    assert data.item_info["options"] == tuple(options for _, options, _ in BANK)
    assert data.probs[0, :, :2].tolist() == [[0.25, 0.75]] * 4
    assert (data.benchmark[0], data.runs[0]["shots"]) == ("gpqa__diamond", 0)


def test_lighteval_names_as_windows_writes_them(tmp_path):
    put(tmp_path / f"results/m/results_{STAMP}.json", {"results": {"suite|a:b|3": {}}})
    path = put(tmp_path / f"details/m/{STAMP}/details_suite_a_b_3_{STAMP}.parquet", b"")
    pd.DataFrame(lighteval_rows("flat")).to_parquet(path)
    data = read(tmp_path)
    assert (data.benchmark[0], data.runs[0]["shots"]) == ("a:b", 3)


def test_helm_display_of_a_chain_of_thought(tmp_path):
    folder = tmp_path / "run"
    adapter = {"method": "multiple_choice_joint_chain_of_thought", "model": "m"}
    put(folder / "run_spec.json", {"name": "quiz", "scenario_spec": {}, "adapter_spec": adapter})
    states = logs.helm_state(BANK, "AAAA")["request_states"]
    put(folder / "instances.json", [state["instance"] for state in states])
    row = {"instance_id": "id0", "predicted_text": "Not A. The correct answer is (B)."}
    put(
        folder / "display_predictions.json", [{**row, "stats": {"chain_of_thought_correctness": 0}}]
    )
    with pytest.raises(InputError, match="item id0 has B for key B, marked wrong"):
        read(folder)
    assert read(folder, trust="answers").choice.tolist() == [[1]]
    assert read(folder, trust="verdicts").choice.tolist() == [[-3]]


def test_mmlu_with_its_columns_renamed(tmp_path):
    results = ",".join(f"m_choice{letter}_probs" for letter in "ABCD")
    text = f"questions,A,B,C,D,answers,m_correct,{results}\nq,a,b,c,d,B,True,0,0.75,0.25,0\n"
    data = read(put(tmp_path / "law.csv", text))
    assert (data.models[0], data.key[0], data.probs.tolist()) == ("m", 1, [[[0, 0.75, 0.25, 0]]])


def test_mmlu_pro_folders_of_the_local_script(tmp_path):
    row = {"question_id": 1, "options": ["x", "y"], "answer": "A", "pred": "B", "category": "law"}
    put(tmp_path / "my-llm" / "CoT" / "all" / "law.json", [row | {"answer_index": 0}])
    assert read(tmp_path).models.tolist() == ["my-llm"]
