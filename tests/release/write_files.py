"""Write one small file of every stored kind with the installed release.

    python tests/release/write_files.py tests/release/FOLDER

Run it once per release, with that release importable. The answers are simulated.
"""

import json
import os
import shutil
import sys
import threading
import warnings
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pandas as pd

import nrmjax
from nrmjax.cli.main import main

FITS = {
    "default": ("choices", {}),
    "gate-open": ("probs", {"gate": True}),
    "abilities": ("choices", {"abilities": "benchmark"}),
    "2pl": ("choices", {"model": "2pl"}),
    "paper": ("probs", {"recipe": "paper", "max_steps": 200}),
    "untethered": ("choices", {"tether": 0}),
    "ragged": ("ragged", {}),
}


def run(command):
    assert main(command.split()) == 0, command


def write_responses():
    for name, kind in (("choices", "choice"), ("probs", "probs")):
        data = nrmjax.simulate(14, 160, kind=kind, n_benchmarks=2, offset_sd=0.6, seed=3).responses
        data.subset(llms=slice(12)).save(f"{name}.npz")
        data.subset(llms=slice(12, None)).save(f"new-{name}.npz")
    run("convert new-probs.npz -o long-table.csv")


def write_ragged():
    """Scored items, partial credit, repeats, unparsed and missing answers, and clusters."""
    data, rng = nrmjax.read("choices.npz"), np.random.default_rng(0)
    scored, choice = np.arange(data.n_items) >= 130, data.choice.copy()
    choice[:, scored] = ~data.correct[:, scored]
    choice[rng.random(choice.shape) < 0.05] = -2
    choice[:3, 100:] = -1
    partial = np.where(scored & (choice == 1), rng.random(choice.shape), np.nan)
    probs = np.full((*choice.shape, 4), np.nan)
    probs[5, :130] = rng.multinomial(4, [0.25] * 4, 130)
    nrmjax.Responses.from_arrays(
        choice=choice,
        probs=probs,
        n_samples=4 * ~np.isnan(probs[..., 0]),
        key=np.where(scored, 0, data.key),
        n_options=np.where(scored, 2, 4),
        scored=scored,
        partial=partial,
        benchmark=np.where(scored, "open", data.benchmark),
        item_info={"cluster": [i // 2 for i in range(data.n_items)]},
    ).save("ragged.npz")


def write_check():
    main(
        [
            "check",
            "new-probs.npz",
            "--baseline",
            "llm-12",
            "--json",
            "check.json",
            "--save-baseline",
            "kept.npz",
        ]
    )


def write_fits():
    for name, (source, how) in FITS.items():
        fit = nrmjax.fit(nrmjax.read(f"{source}.npz"), **how)
        fit.save(f"fit-{name}.npz")
        fit.leaderboard().to_csv(f"leaderboard-{name}.csv", index=False)
    run("select fit-default.npz -n 20 -o selection.csv --save-bank bank.npz")
    run("score bank.npz new-choices.npz -o scores.csv")
    run("score fit-gate-open.npz new-probs.npz -o scores-gate-open.csv")
    nrmjax.Bank.load("fit-untethered.npz").save("bank-untethered.npz")
    run("score bank-untethered.npz new-choices.npz -o scores-untethered.csv")
    run("select bank.npz -n 40 --rule sample -o sample.csv")
    run("score bank.npz new-choices.npz --items sample.csv -o scores-sample.csv")
    run("audit fit-default.npz -o audit.csv")
    audit = pd.read_csv("audit.csv", dtype=str, keep_default_na=False)
    audit.loc[:2, "decision"] = [audit["suggested_key"][0] or "A", "drop", "keep"]
    audit.to_csv("audit.csv", index=False)
    run("reproduce choices.npz --only figure2a -o study")
    for figure in [*Path("study").glob("*.png"), *Path("study").glob("*.pdf")]:
        figure.unlink()


def write_posterior():
    data = nrmjax.read("choices.npz").subset(items=slice(40))
    data.save("few.npz")
    main(["sample", "few.npz", "--chains", "2", "--draws", "60", "--warmup", "60", "-o", "run"])
    Path("run/posterior.nc").rename("posterior.nc")
    Path("run/leaderboard.csv").rename("leaderboard-posterior.csv")
    shutil.rmtree("run")
    Path("few.npz").unlink()


def write_journal():
    listed = [{"token": t, "logprob": -1.0 - k} for k, t in enumerate("BACD")]
    logprobs = {"content": [{**listed[0], "top_logprobs": listed}]}
    reply = {"choices": [{"message": {"content": "B"}, "logprobs": logprobs}]}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    rows = [
        {"id": f"q{n}", "question": f"Number {n}?", "options": list("wxyz"), "answer": "AB"[n % 2]}
        for n in range(4)
    ]
    Path("questions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        nrmjax.collect("questions.jsonl", "mock", url=url, output="collected.npz")
        server.shutdown()


if __name__ == "__main__":
    warnings.simplefilter("ignore", nrmjax.NrmjaxWarning)
    Path(sys.argv[1]).mkdir(parents=True)
    os.chdir(sys.argv[1])
    write_responses()
    write_ragged()
    write_check()
    write_journal()
    write_fits()
    write_posterior()
