"""Runs of one name are one LLM only if nothing that could change their answers differs."""

import pandas as pd
import pytest

from tests.readers import logs
from tests.readers.logs import BANK, STAMP, inspect_log, lmeval, put, read

LATER = "2026-01-01T00-00-00.000000"
OTHER = [(f"Again: {question}", options, key) for question, options, key in BANK]
APART = ["kept apart", "share no item"]


def harness(folder, bank, task, *, scored=False, backend="vllm", gen_kwargs=None, **arguments):
    rows = logs.generated_rows(bank, "BADC")
    rows = logs.scored_rows(bank, logs.scores_for(bank, 0)) if scored else rows
    config = {"model": backend, "model_args": {"model": "m", **arguments}, "gen_kwargs": gen_kwargs}
    lmeval(folder / task, "m", rows, task=task, config=config)


@pytest.mark.parametrize(
    ("change", "mark"),
    [
        ({"lora_local_path": "/w/x"}, "lora_local_path=/w/x"),
        ({"never_heard_of": 3}, "never_heard_of=3"),
        ({"enable_thinking": False}, "enable_thinking=False"),
        ({"chat_template_args": {"mode": "fast"}}, "chat_template_args.mode=fast"),
        ({"gen_kwargs": "reasoning_effort=low"}, "reasoning_effort=low"),
        ({"base_url": "http://me:pw@localhost:1/v1?key=k"}, "base_url=http://localhost:1/v1"),
    ],
)
def test_any_unknown_difference_splits(tmp_path, change, mark):
    harness(tmp_path, BANK, "a")
    harness(tmp_path, OTHER, "b", **change)
    assert read(tmp_path, expect=APART).models.tolist() == ["m", f"m [{mark}]"]
    assert read(tmp_path, rename={"m": "m"}).models.tolist() == ["m"]


def test_harmless_and_private_settings_do_not(tmp_path):
    harness(tmp_path, BANK, "a", max_gen_toks=9, batch_size=8, api_key="one", dtype="auto")
    harmless = {"tensor_parallel_size": 2, "gpu_memory_utilization": 0.8, "seed": 3, "token": "two"}
    harness(tmp_path, OTHER, "b", max_gen_toks="9", load_in_4bit=False, device="cpu", **harmless)
    assert read(tmp_path).models.tolist() == ["m"]


def test_decoding_cannot_change_log_likelihoods(tmp_path):
    harness(tmp_path, BANK, "a", scored=True)
    harness(tmp_path, OTHER, "b", gen_kwargs={"temperature": 0.6})
    assert read(tmp_path).models.tolist() == ["m"]


def test_a_drawn_name_is_no_name(tmp_path):
    for folder, replies in (("q4", "BADC"), ("q8", "AAAA")):
        config = {"model": "gguf", "model_args": "base_url=http://localhost:1"}
        lmeval(tmp_path / folder, "x7k2", logs.generated_rows(BANK, replies), config=config)
    assert read(tmp_path).models.tolist() == ["q4", "q8"]


def test_inspect_tasks_may_set_their_own_sampling_but_not_their_effort(tmp_path):
    def write(name, bank, task, **config):
        log = inspect_log("m", bank, "BADC", task=task)
        log["plan"]["config"] = config
        return put(tmp_path / f"{name}.json", log)

    first = write("first", BANK, "a", temperature=0, max_connections=5)
    assert read(first, write("task", OTHER, "b", temperature=1)).n_llms == 1
    hot = read(first, write("hot", BANK, "a", temperature=1), expect="kept apart")
    assert hot.models.tolist() == ["m [temperature=0]", "m [temperature=1]"]
    assert read(first, write("effort", OTHER, "b", effort="max"), expect=APART).n_llms == 2


def test_lighteval_quantisations(tmp_path):
    doc = {"id": "0", "query": "Which?", "choices": ["x", "y"], "gold_index": 0}
    row = {"doc": doc, "model_response": {"logprobs": [-1.0, -2.0]}, "metric": {"acc": 1}}
    for stamp, config in ((STAMP, {"batch_size": 1}), (LATER, {"quantization": "awq"})):
        general = {"model_name": "m", "model_config": config}
        put(tmp_path / f"results/m/results_{stamp}.json", {"config_general": general})
        path = put(tmp_path / f"details/m/{stamp}/details_quiz|0_{stamp}.parquet", b"")
        pd.DataFrame([row]).to_parquet(path)
    assert read(tmp_path, expect="kept apart").models.tolist() == ["m", "m [quantization=awq]"]


def test_an_archive_remembers_its_settings(tmp_path):
    harness(tmp_path, BANK, "a", lora_local_path="x")
    read(tmp_path / "a").save(tmp_path / "a.npz")
    harness(tmp_path, OTHER, "b")
    data = read(tmp_path / "a.npz", tmp_path / "b", expect=APART)
    assert data.models.tolist() == ["m [lora_local_path=x]", "m"]
