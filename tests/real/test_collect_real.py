"""`collect` on a real model: against lm-eval, and behind llama.cpp. Run scripts/real-collect.sh."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nrmjax
from nrmjax.cli.main import main
from nrmjax.data.responses import load_archive
from tests.real.served import MODEL, serve, write_gguf

pytestmark = [
    pytest.mark.skipif(
        not os.environ.get("NRMJAX_REAL_COLLECT"), reason="run by scripts/real-collect.sh"
    ),
    pytest.mark.filterwarnings("ignore:The letters hold only"),
]

PROMPT = "Question: {question}\n{options}\nAnswer:"
CAPITALS = {
    "France": "Paris", "Japan": "Tokyo", "Peru": "Lima", "Kenya": "Nairobi", "Norway": "Oslo",
    "Egypt": "Cairo", "New Zealand": "Wellington", "Colombia": "Bogotá", "Italy": "Rome",
    "the United Arab Emirates": "Abu Dhabi", "Poland": "Warsaw", "Cuba": "Havana",
}  # fmt: skip


@pytest.fixture(scope="module")
def rows():
    rng, rows = random.Random(0), []
    for n, (country, capital) in enumerate(CAPITALS.items()):
        options = [capital, *rng.sample(sorted({*CAPITALS.values()} - {capital}), 1 + n % 9)]
        rng.shuffle(options)
        question = f"What is the capital of {country}?"
        rows.append({"question": question, "options": options, "answer": options.index(capital)})
    return rows


@pytest.fixture(scope="module")
def questions(rows, tmp_path_factory):
    path = tmp_path_factory.mktemp("questions") / "test.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def lm_eval_scores(questions, folder, chat):
    """Each question's letter log-probabilities, from lm-eval's own rendering of the prompt."""
    task = {
        "task": "capitals",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(questions)}, "cache_dir": str(folder)},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Question: {{question}}\n{% for option in options %}"
        "{{'ABCDEFGHIJ'[loop.index0]}}. {{option}}\n{% endfor %}Answer:",
        "doc_to_choice": "{{'ABCDEFGHIJ'[:options|length]|list}}",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "acc"}],
    }
    (folder / "capitals.yaml").write_text(json.dumps(task))
    command = [sys.executable, "-m", "lm_eval", "--model", "hf", "--device", "cpu"]
    command += ["--model_args", f"pretrained={MODEL},dtype=float32", "--tasks", "capitals"]
    command += ["--include_path", str(folder), "--log_samples", "--output_path", str(folder)]
    subprocess.run(command + ["--apply_chat_template"] * chat, check=True)
    (log,) = folder.glob("*/samples_capitals_*.jsonl")
    samples = sorted(map(json.loads, log.read_text().splitlines()), key=lambda s: s["doc_id"])
    scores = [[float(score) for score, _ in sample["filtered_resps"]] for sample in samples]
    return scores, np.mean([sample["acc"] for sample in samples])


@pytest.mark.parametrize(("chat", "spelling"), [(False, " A"), (True, "A")])
def test_local_model_agrees_with_lm_eval(questions, tmp_path, chat, spelling):
    expected, accuracy = lm_eval_scores(questions, tmp_path, chat)
    data = nrmjax.collect(questions, MODEL, prompt=PROMPT, chat=chat, spelling=spelling)
    gaps = [
        np.abs(np.log(data.probs[0, i, : len(scores)] * data.letter_mass[0, i]) - scores).max()
        for i, scores in enumerate(expected)
    ]
    print(f"\nchat={chat}: largest gap to lm-eval's log-probabilities {max(gaps):.1e}")
    assert len(gaps) == data.n_items
    assert max(gaps) < 1e-3
    assert data.accuracy[0] == pytest.approx(accuracy)
    assert data.runs[0]["revision"]


@pytest.mark.filterwarnings("ignore:.*replies (name no option|were cut off)")
def test_batches_change_nothing(questions):
    for mode in ("logprobs", "choices"):
        settings = {"mode": mode, "max_tokens": 8}
        alone, batched = (
            nrmjax.collect(questions, MODEL, batch_size=n, **settings) for n in (1, 5)
        )
        assert alone.answered.sum() > alone.n_items / 2
        np.testing.assert_array_equal(alone.choice, batched.choice)
        if mode == "logprobs":
            np.testing.assert_allclose(alone.probs, batched.probs, atol=1e-4)


def test_too_long_a_prompt_is_missing_not_cut(rows):
    long = {**rows[0], "question": "word " * 9000}
    with pytest.warns(nrmjax.NrmjaxWarning, match="longer than 8,192 tokens"):
        data = nrmjax.collect([long, rows[1]], MODEL, key_format="from0")
    assert data.answered.tolist() == [[False, True]]


def test_a_checkpoint_saved_over_another_is_noticed(questions, tmp_path):
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    folder, output = tmp_path / "checkpoint", tmp_path / "a.npz"
    config = AutoConfig.from_pretrained(MODEL, num_hidden_layers=1)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    assert nrmjax.collect(questions, folder, output=output).has_probs.all()
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    with pytest.raises(nrmjax.InputError, match="revision"):
        nrmjax.collect(questions, folder, output=output)


def test_a_mistral_tokenizer_chats_without_a_template(tmp_path):
    import mistral_common
    import torch
    from mistral_common.protocol.instruct.request import ChatCompletionRequest
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
    from transformers import AutoModelForCausalLM, MistralConfig

    shutil.copy(
        Path(mistral_common.__file__).parent / "data/tekken_240911.json", tmp_path / "tekken.json"
    )
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.5}
    model = AutoModelForCausalLM.from_config(MistralConfig(vocab_size=131072, **sizes, **heads))
    model.save_pretrained(tmp_path)
    one = [{"question": "Sky?", "options": ["red", "blue"], "answer": "B"}]
    data = nrmjax.collect(one, tmp_path, prompt=PROMPT, spelling="A")
    assert data.runs[0]["chat_template"] is True

    tokenizer = MistralTokenizer.from_file(str(tmp_path / "tekken.json"))
    text = PROMPT.format(question="Sky?", options="A. red\nB. blue")
    request = ChatCompletionRequest(messages=[{"role": "user", "content": text}])
    logits = model(torch.tensor([tokenizer.encode_chat_completion(request).tokens])).logits[0, -1]
    letters = [tokenizer.instruct_tokenizer.tokenizer.encode(x, False, False)[0] for x in "AB"]
    np.testing.assert_allclose(data.probs[0, 0], logits[letters].softmax(0).detach(), atol=1e-5)


def test_a_base_model_is_not_asked_as_a_chat_and_its_rambling_is_cut(rows):
    with pytest.warns(nrmjax.NrmjaxWarning, match="were cut off"):
        data = nrmjax.collect(rows[:4], "distilbert/distilgpt2", mode="choices", max_tokens=8)
    assert data.runs[0]["chat_template"] is False


def test_hugging_face_datasets(rows, questions):
    import datasets

    from nrmjax.collectors.questions import read_questions

    loaded = read_questions(f"hf:{questions.parent}")
    assert [q.key for q in loaded] == [row["answer"] for row in rows]
    # Digits that alone could count from 0 or 1, but are declared as class labels.
    table = datasets.Dataset.from_list([{"question": "q", "choices": list("wxyz"), "answer": 2}])
    table = table.cast_column("answer", datasets.ClassLabel(names=list("ABCD")))
    assert read_questions(table)[0].key == 2


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    write_gguf(weights := tmp_path_factory.mktemp("llama") / "model.gguf")
    with serve(weights) as url:
        yield url
    weights.unlink()


@pytest.mark.filterwarnings("ignore:.*replies (name no option|were cut off)")
@pytest.mark.parametrize("chat", [False, True])
def test_llama_cpp_agrees_with_the_local_model(server, questions, tmp_path, chat):
    output = tmp_path / "served.npz"
    flags = ["--url", server, "--model", "smol", "--chat" if chat else "--no-chat"]
    assert main(["collect", str(questions), *flags, "-o", str(output)]) == 0
    served, local = load_archive(output), nrmjax.collect(questions, MODEL, chat=chat)
    assert served.has_probs.all()
    seen = served.probs[0] * served.letter_mass[0, :, None]
    full = local.probs[0] * local.letter_mass[0, :, None]
    gap = np.abs(seen - full)[seen > 0].max()
    print(f"\nchat={chat}: largest gap to the local model's probabilities {gap:.1e}")
    assert gap < 0.02
    # The bound holds for each token, so it is checked on one spelling.
    one = {"chat": chat, "spelling": "A" if chat else " A"}
    short = nrmjax.collect(questions, "smol", url=server, top_k=6, **one)
    local = nrmjax.collect(questions, MODEL, **one)
    excess = local.probs * local.letter_mass[..., None] / short.bound[..., None]
    assert short.unreported.any()
    assert ((excess * short.unreported).sum(-1) <= 1.02 * short.unreported.sum(-1))[
        short.unreported.any(-1)
    ].all()
    assert Path(f"{output}.journal").exists()


@pytest.mark.filterwarnings("ignore:.*replies (name no option|were cut off)")
def test_llama_cpp_generates_the_local_model_s_choices(server, questions):
    settings = {"mode": "choices", "max_tokens": 8}
    served = nrmjax.collect(questions, "smol", url=server, **settings)
    assert served.answered.sum() > served.n_items / 2
    np.testing.assert_array_equal(
        served.choice, nrmjax.collect(questions, MODEL, **settings).choice
    )
