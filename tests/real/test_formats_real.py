"""Each tool, run for real against an LLM whose replies are scripted, and read end to end."""

import http.server
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.readers.logs import put, read

pytestmark = pytest.mark.skipif(
    not os.environ.get("NRMJAX_REAL_READERS"),
    reason="runs the evaluation tools themselves: use scripts/real-readers.sh",
)

QUIZ = [
    {"question": f"Which tree grows in yard {i}?", "answer": "ABCD"[i % 4]}
    | {
        letter: f"{tree} {i}"
        for letter, tree in zip("ABCD", ("elm", "oak", "ash", "yew"), strict=True)
    }
    for i in range(6)
]
SUMS = [{"question": f"How many cats live in flat {i}?", "answer": f"{i + 10}"} for i in range(4)]
KEYS, CHOICES, CREDIT = [0, 1, 2, 3, 0, 1], [0, 1, 0, 3, 2, 1], [1, 0, 1, 1]
SCRIPT = {row["question"]: f"ANSWER: {'ABCD'[k]}" for row, k in zip(QUIZ, CHOICES, strict=True)}
SCRIPT |= {
    row["question"]: row["answer"] if k else "99" for row, k in zip(SUMS, CREDIT, strict=True)
}
LISTED = "{{question}}\nA. {{A}}\nB. {{B}}\nC. {{C}}\nD. {{D}}\nAnswer:"


class Scripted(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        asked = self.rfile.read(int(self.headers["Content-Length"])).decode()
        message = {"role": "assistant", "content": SCRIPT[max(SCRIPT, key=asked.rfind)]}
        reply = {"index": 0, "message": message, "finish_reason": "stop"}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        body = {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "usage": usage}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body | {"choices": [reply]}).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def url():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


@pytest.fixture
def home(tmp_path):
    for name, rows in (("quiz", QUIZ), ("sums", SUMS)):
        put(tmp_path / f"{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    return tmp_path


def run(home, *arguments):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "OPENAI_API_KEY": "none"}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    environment["PYTHONPATH"] = str(home)
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
    assert (done.returncode, (home / "out").exists()) == (0, True), (done.stdout + done.stderr)[
        -3000:
    ]


def harness_tasks(home):
    """The two tasks as lm-eval and lmms-eval define them."""
    for name, template in (("quiz", LISTED), ("sums", "{{question}}")):
        task = {"task": name, "dataset_path": "json", "test_split": "test"}
        task["dataset_kwargs"] = {"data_files": {"test": str(home / f"{name}.jsonl")}}
        task |= {
            "output_type": "generate_until",
            "doc_to_text": template,
            "doc_to_target": "answer",
        }
        task["metric_list"] = [
            {"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}
        ]
        steps = [{"function": "regex", "regex_pattern": r"(\w+)$"}, {"function": "take_first"}]
        task["filter_list"] = [{"name": "last", "filter": steps}]
        put(home / "tasks" / f"{name}.yaml", task)


def assert_whole(folder, capsys):
    data = read(folder, tasks="all", allow=())
    assert data.n_llms == 1
    assert data.key[~data.scored].tolist() == KEYS
    assert data.choice[0, ~data.scored].tolist() == CHOICES
    assert data.credit[0, data.scored].tolist() == CREDIT
    assert "own scoring on 6 of 6 answers" in capsys.readouterr().err
    assert not read(folder, quiet=True).scored.any()
    return data


def test_lm_eval(home, url, capsys):
    harness_tasks(home)
    run(
        *(home, "-m", "lm_eval", "--model", "local-chat-completions", "--apply_chat_template"),
        *("--model_args", f"model=m,base_url={url}/chat/completions", "--log_samples"),
        *("--tasks", "quiz,sums", "--include_path", "tasks", "--output_path", "out"),
    )
    assert assert_whole(home / "out", capsys).models.tolist() == ["m"]


def test_lmms_eval(home, url, capsys):
    harness_tasks(home)
    run(
        *(home, "-m", "lmms_eval", "--model", "openai", "--log_samples"),
        *("--model_args", f"model_version=m,base_url={url}"),
        *("--tasks", "quiz,sums", "--include_path", "tasks", "--output_path", "out"),
    )
    assert assert_whole(home / "out", capsys).models.tolist() == ["m"]


EVALSCOPE = """
import sys
from evalscope import TaskConfig, run_task

run_task(TaskConfig(
    model="m", api_url=sys.argv[1], eval_type="openai_api", work_dir="out", repeats=2,
    datasets=["general_mcq"], dataset_args={"general_mcq": {"local_path": "quiz.jsonl"}},
))
"""


def test_evalscope(home, url):
    run(home, "-c", EVALSCOPE, url)
    data = read(home / "out", allow=())
    assert (data.models.tolist(), data.key.tolist()) == (["m"], KEYS)
    assert (data.choice.tolist(), data.n_samples.tolist()) == ([CHOICES], [[2] * 6])
    assert data.item_info["options"][0] == ["elm 0", "oak 0", "ash 0", "yew 0"]
    assert (data.item_info["question"][0], data.runs[0]["shots"]) == (QUIZ[0]["question"], 0)


OPENCOMPASS_MODEL = f"""
import numpy as np
from opencompass.models.base import BaseModel

SCRIPT = {SCRIPT!r}

class Scripted(BaseModel):
    def generate(self, inputs, max_out_len):
        return [SCRIPT[max(SCRIPT, key=text.rfind)].split()[-1] for text in inputs]

    def get_ppl(self, inputs, mask_length=None):
        wanted = self.generate(inputs, 1)
        return np.array([2.0 - text.rstrip().endswith(w) for text, w in zip(inputs, wanted)])

    def get_token_len(self, prompt):
        return len(prompt.split())
"""
OPENCOMPASS = """
from scripted import Scripted
models = [dict(type=Scripted, abbr="m", path="m", max_out_len=5, batch_size=2)]
datasets = [
    dict(path="quiz.jsonl", data_type="mcq", infer_method=METHOD),
    dict(path="sums.jsonl", data_type="qa", infer_method="gen"),
]
"""


@pytest.mark.parametrize("method", ["gen", "ppl"])
def test_opencompass(home, method, capsys):
    put(home / "scripted.py", OPENCOMPASS_MODEL)
    put(home / "config.py", OPENCOMPASS.replace("METHOD", repr(method)))
    run(home, "-m", "opencompass.cli.main", "config.py", "-w", "out", "--debug")
    assert assert_whole(home / "out", capsys).models.tolist() == ["m"]


INSPECT = """
import json, sys
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import ProvenanceData, exclude_samples, invalidate_samples, write_eval_log
from inspect_ai.log._recorders.chunked.convert import convert_eval_logs_to_chunked
from inspect_ai.scorer import choice, f1
from inspect_ai.solver import multiple_choice

quiz, sums = ([json.loads(line) for line in open(f"{name}.jsonl")] for name in ("quiz", "sums"))
quiz = [Sample(r["question"] + " Think." * 20, [r[k] for k in "ABCD"], r["answer"]) for r in quiz]
sums = [Sample(r["question"], target=r["answer"]) for r in sums]
tasks = [Task(quiz, solver=multiple_choice(), scorer=choice(), name="quiz")]
tasks += [Task(sums, scorer=f1(), name="sums")]
options = dict(model="openai-api/openai/m", model_base_url=sys.argv[1], display="none")
log = next(log for log in eval(tasks, log_dir="out", **options) if log.eval.task == "quiz")
convert_eval_logs_to_chunked("out", "chunked")
log.samples.sort(key=lambda sample: sample.id)
me = ProvenanceData(author="test", reason="test")
exclude_samples(log, [(3, 1)], me)
write_eval_log(invalidate_samples(log, [log.samples[4].uuid], me), "edited/quiz.eval")
"""


def test_inspect(home, url, capsys):
    run(home, "-c", INSPECT, url)
    whole, chunked = (assert_whole(home / name, capsys) for name in ("out", "chunked"))
    assert whole.item_info == chunked.item_info
    edited = read(home / "edited")
    assert (edited.items.tolist(), edited.accuracy.tolist()) == (list("1246"), [1])
