"""Write one small file of every stored kind, and the public interface, with the installed release.

    python tests/release/write_files.py tests/release/FOLDER

Run it once per release, with that release importable. The answers are simulated.
"""

import argparse
import dataclasses
import importlib
import inspect
import json
import os
import shutil
import sys
import threading
import warnings
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pandas as pd

import nrmjax
from nrmjax.cli.main import COMMANDS, main

FITS = {
    "default": ("choices", {}),
    "gate-open": ("probs", {"gate": True}),
    "abilities": ("choices", {"abilities": "benchmark"}),
    "2pl": ("choices", {"model": "2pl"}),
    "paper": ("probs", {"recipe": "paper", "max_steps": 200}),
}


def run(command):
    assert main(command.split()) == 0, command


def write_responses():
    for name, kind in (("choices", "choice"), ("probs", "probs")):
        data = nrmjax.simulate(14, 160, kind=kind, n_benchmarks=2, offset_sd=0.6, seed=3).responses
        data.subset(llms=slice(12)).save(f"{name}.npz")
        data.subset(llms=slice(12, None)).save(f"new-{name}.npz")
    run("convert new-probs.npz -o long-table.csv")


def write_fits():
    for name, (source, how) in FITS.items():
        fit = nrmjax.fit(nrmjax.read(f"{source}.npz"), **how)
        fit.save(f"fit-{name}.npz")
        fit.leaderboard().to_csv(f"leaderboard-{name}.csv", index=False)
    run("select fit-default.npz -n 20 -o selection.csv --save-bank bank.npz")
    run("score bank.npz new-choices.npz -o scores.csv")
    run("score fit-gate-open.npz new-probs.npz -o scores-gate-open.csv")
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


def parameters(function):
    return [[p.name, p.kind.name] for p in inspect.signature(function).parameters.values()]


def interface(public=nrmjax.__all__, commands=COMMANDS):
    names, flags = {}, {}
    for name in public:
        thing = getattr(nrmjax, name)
        if not inspect.isclass(thing):
            names[name] = parameters(thing)
            continue
        names[name] = None
        for member, value in vars(thing).items():
            if not member.startswith("_"):
                routine = inspect.isfunction(value) or isinstance(value, classmethod)
                names[f"{name}.{member}"] = parameters(getattr(thing, member)) if routine else None
        for field in dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ():
            if not field.name.startswith("_"):
                names[f"{name}.{field.name}"] = None
    for command in commands:
        parser = argparse.ArgumentParser()
        importlib.import_module(f"nrmjax.cli.{command}").add_arguments(parser)
        flags[command] = {
            flag: list(action.choices or ())
            for action in parser._actions
            for flag in action.option_strings
        }
    return {"names": names, "flags": flags, "columns": columns()}


def columns():
    fit, new = nrmjax.load("fit-abilities.npz"), nrmjax.read("new-choices.npz")
    return {name: list(table) for name, table in tables(fit, new).items()}


def tables(fit, new):
    """Every table of the Python interface, for a fit with several abilities and new LLMs."""
    return {
        "leaderboard": fit.leaderboard(),
        "items": fit.items(),
        "abilities": fit.abilities(),
        "compare": nrmjax.compare(fit, "llm-0", "llm-1"),
        "by_benchmark": nrmjax.by_benchmark(fit),
        "profiles": nrmjax.profiles(fit),
        "audit": nrmjax.audit(fit),
        "select": nrmjax.select(fit, n=10),
        "score": nrmjax.score(fit, new),
        "information": nrmjax.Bank.from_fit(fit).information(),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", nrmjax.NrmjaxWarning)
    Path(sys.argv[1]).mkdir(parents=True)
    os.chdir(sys.argv[1])
    write_responses()
    write_journal()
    write_fits()
    write_posterior()
    Path("interface.json").write_text(json.dumps(interface()) + "\n")
