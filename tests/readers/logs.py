"""Small logs in each tool's layout, written from a fleet whose answers are known."""

import json
import math
import struct
import warnings
import zlib

import numpy as np
import zstandard

import nrmjax

STAMP = "2025-01-02T03-04-05.678901"
BANK = [
    ("Which metal is liquid in a warm room?", ["Iron", "Mercury", "Tin", "Zinc"], 1),
    ("How many legs does a healthy adult spider have?", ["Eight", "Six", "Ten"], 0),
    ("Which of these rivers flows through the city of Cairo?", ["Po", "Ob", "Ebro", "Nile"], 3),
    ("Which gas do green plants take in by day?", ["Neon", "Argon", "Carbon dioxide", "Helium"], 2),
]
KEYS = [key for *_, key in BANK]
SIZES = [len(options) for _, options, _ in BANK]


# What tiny or random inputs rightly set off. merge/test_symptoms.py requires these exactly.
SYMPTOMS = ("Many answers are unparsed", "share no item", "below chance", "identical answers")


def read(*sources, expect=(), allow=SYMPTOMS, **options):
    """Read, and require the warnings that hold the expected phrases, and no others but `allow`."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", nrmjax.NrmjaxWarning)
        data = nrmjax.read(*sources, **options)
    said = [str(w.message) for w in caught if w.category is nrmjax.NrmjaxWarning]
    expect = [expect] if isinstance(expect, str) else expect
    assert [text for text in said if not any(phrase in text for phrase in (*expect, *allow))] == []
    assert [phrase for phrase in expect if not any(phrase in text for text in said)] == [], said
    return data


def scores_for(bank, seed):
    """Log-probabilities that sum to 0.9 on each item."""
    rng = np.random.default_rng(seed)
    return [np.log(0.9 * rng.dirichlet(np.ones(len(o)))).tolist() for _, o, _ in bank]


def padded(scores):
    width = max(map(len, scores))
    weights = np.array([[math.exp(s) for s in row] + [0] * (width - len(row)) for row in scores])
    return weights / weights.sum(1, keepdims=True)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def scored_rows(bank, scores, *, cloze=False, old=False):
    rows = []
    for doc_id, ((question, options, key), values) in enumerate(zip(bank, scores, strict=True)):
        endings = [f" {text if cloze else chr(65 + k)}" for k, text in enumerate(options)]
        row = {
            "doc_id": doc_id,
            "doc": {"question": question, "choices": options, "answer": key},
            "target": key if old else str(key),
            "arguments": [[question, ending] for ending in endings],
            "filtered_resps": [[v, False] if old else [str(v), "False"] for v in values],
            "acc": float(np.argmax(values) == key),
        }
        if not old:
            pairs = enumerate(row["arguments"])
            row["arguments"] = {f"gen_args_{k}": {"arg_0": c, "arg_1": e} for k, (c, e) in pairs}
        if cloze:
            row["acc_norm"] = float(np.argmax(np.divide(values, list(map(len, options)))) == key)
        rows.append(row)
    return rows


def generated_rows(bank, replies, name="none"):
    return [
        {
            "doc_id": doc_id,
            "doc": {"question": question, "options": options},
            "target": chr(65 + key),
            "arguments": {"gen_args_0": {"arg_0": question, "arg_1": {"until": []}}},
            "filtered_resps": [reply],
            "filter": name,
            "exact_match": float(reply == chr(65 + key)),
        }
        for doc_id, ((question, options, key), reply) in enumerate(zip(bank, replies, strict=True))
    ]


def lmeval(folder, model, rows, *, task="quiz", stamp=STAMP, shots=0, extra="", **results):
    """Write one run as lm-eval does, and return its samples file."""
    home = folder / model.replace("/", "__")
    results = {
        "results": {task: {}},
        "n-shot": {task: shots},
        "config": {"model": "hf", "model_args": f"pretrained={model}{extra}"},
        "model_name": model,
        **results,
    }
    put(home / f"results_{stamp}.json", results)
    return put(home / f"samples_{task}_{stamp}.jsonl", lines(rows))


def inspect_log(model, bank, *epochs, task="quiz", **solver):
    samples = [
        {
            "id": number,
            "epoch": epoch,
            "input": question,
            "choices": options,
            "target": chr(65 + key),
            "scores": {
                "choice": {"value": "C" if reply == chr(65 + key) else "I", "answer": reply}
            },
        }
        for epoch, replies in enumerate(epochs, 1)
        for number, ((question, options, key), reply) in enumerate(
            zip(bank, replies, strict=True), 1
        )
    ]
    return {
        "version": 2,
        "status": "success",
        "eval": {"task": task, "model": model, "created": "2025-01-01T00:00:00+00:00"},
        "plan": {"steps": [{"solver": "multiple_choice", "params": solver}]},
        "samples": samples,
    }


def zstd_zip(members):
    """A zip file whose members are each two zstd frames. `zipfile` cannot write one."""
    body = directory = b""
    for name, value in members:
        raw, label = json.dumps(value).encode(), name.encode()
        packed = zstandard.compress(raw[:20]) + zstandard.compress(raw[20:])
        sizes = (zlib.crc32(raw), len(packed), len(raw), len(label), 0)
        shared = struct.pack("<5H3I2H", 63, 0, 93, 0, 33, *sizes)
        directory += b"PK\1\2\x3f\0" + shared + struct.pack("<3H2I", 0, 0, 0, 0, len(body)) + label
        body += b"PK\3\4" + shared + label + packed
    end = struct.pack("<4H2IH", 0, 0, len(members), len(members), len(directory), len(body), 0)
    return body + directory + b"PK\5\6" + end


def eval_file(log):
    header = {name: value for name, value in log.items() if name != "samples"}
    samples = [(f"samples/{s['id']}_epoch_{s['epoch']}.json", s) for s in log["samples"]]
    return zstd_zip([*samples[::-1], ("header.json", header)])


def completion(text, top=None, model="api-model"):
    """A chat completion. With `top`, `text` is a list of tokens and `top` is for the last."""
    logprobs = None
    if top is not None:
        content = [{"token": t, "top_logprobs": [{"token": t, "logprob": -0.1}]} for t in text]
        content[-1]["top_logprobs"] = [{"token": t, "logprob": v} for t, v in top]
        logprobs = {"content": content}
    reply = {"index": 0, "message": {"content": "".join(text)}, "logprobs": logprobs}
    return {"id": "c", "model": model, "choices": [reply]}


def batch(bodies):
    return lines(
        {"custom_id": name, "response": {"status_code": 200, "body": body}, "error": None}
        for name, body in bodies.items()
    )


def helm_state(bank, replies, method="multiple_choice_joint"):
    states = []
    for number, ((question, options, key), reply) in enumerate(zip(bank, replies, strict=True)):
        references = [
            {"output": {"text": text}, "tags": ["correct"] * (k == key)}
            for k, text in enumerate(options)
        ]
        instance = {"id": f"id{number}", "input": {"text": question}, "references": references}
        if method == "multiple_choice_joint":
            mapping = dict(zip("ABCD", options, strict=False))
            result = {"completions": [{"text": reply}]}
            states.append({"instance": instance, "output_mapping": mapping, "result": result})
            continue
        for k, (text, score) in enumerate(zip(options, reply, strict=True)):
            words = [{"text": f" {word}", "logprob": score} for word in text.split()]
            result = {"completions": [{"tokens": [{"text": question, "logprob": -50}, *words]}]}
            states.append({"instance": instance, "reference_index": k, "result": result})
    return {"adapter_spec": {"method": method, "model": "org/helm"}, "request_states": states}


def assert_same(found, expected, *, runs=True):
    for name in ("models", "items", "benchmark", "key", "n_options", "positional", "choice"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), name)
    for name in ("probs", "letter_mass", "unreported", "bound", "n_samples"):
        mine, theirs = getattr(found, name), getattr(expected, name)
        assert (mine is None) == (theirs is None), name
        np.testing.assert_array_equal(mine, theirs, name)
    assert found.item_info == expected.item_info
    assert not runs or found.runs == expected.runs
