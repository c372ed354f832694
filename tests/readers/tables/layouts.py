"""One small fleet, written in a layout that a seed chooses."""

import json
import uuid

import numpy as np
import pandas as pd

LLMS, N_ITEMS = ("ash-7b", "elm_chat", "Oak 2.5"), 24
_rng = np.random.default_rng(0)
KEY = _rng.permutation(np.arange(N_ITEMS) % 4)
CHOICE = np.where(_rng.random((3, N_ITEMS)) < 0.55, KEY, _rng.integers(4, size=(3, N_ITEMS)))
OPTIONS = [[f"{paint} {n}" for paint in ("red", "tan", "blue", "grey")] for n in range(N_ITEMS)]

# For each role, names in common use, and names that no list would hold.
NAMES = {
    "model": ("model llm model_name system engine checkpoint", "modell candidate bot x1"),
    "item": ("id item question_id qid idx doc_id uid", "frage task_ref code x2"),
    "key": ("answer gold label target correct_answer ground_truth key", "soll wanted x3"),
    "choice": ("pred prediction model_answer choice guess output response", "antwort got x4"),
    "correct": ("correct is_correct hit score match passed", "richtig good x5"),
}
SPELLINGS = (
    lambda k, n: "ABCD"[k],
    lambda k, n: "ABCD"[k],
    lambda k, n: "abcd"[k],
    lambda k, n: f"({'ABCD'[k]})",
    lambda k, n: int(k),
    lambda k, n: int(k) + 1,
    lambda k, n: OPTIONS[n][k],
)
OF_ITEMS = {
    "question": lambda rng, n: f"Which paint is in tin number {n}?",
    "category": lambda rng, n: ("law", "art", "physics")[n % 3],
    "difficulty": lambda rng, n: n % 3 + 1,
    "source": lambda rng, n: "textbook",
    "has_image": lambda rng, n: n % 5 == 0,
    "year": lambda rng, n: 2000 + n % 7,
}
OF_ANSWERS = {
    "latency": lambda rng, n: round(rng.gamma(2), 3),
    "tokens": lambda rng, n: int(rng.integers(1, 300)),
    "confidence": lambda rng, n: round(rng.random(), 2),
    "request_id": lambda rng, n: str(uuid.UUID(bytes=rng.bytes(16))),
    "timestamp": lambda rng, n: f"2025-01-02T03:{n:02}:{rng.integers(60):02}",
    "temperature": lambda rng, n: 0,
    "retries": lambda rng, n: int(rng.integers(3)),
    "warm_start": lambda rng, n: bool(rng.integers(2)),
    "reasoning": lambda rng, n: f"I looked into tin {n} for {rng.integers(9)} minutes.",
}


class Layout:
    """`rows[j][n]` is the record of LLM j and item n. `about` names its fields about the item."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        style = self.pick([str, str, str.upper, str.title, lambda t: t.replace("_", " ")])
        self.name = name = {
            role: style(self.pick(names[int(rng.random() < 0.12)].split()))
            for role, names in NAMES.items()
        }
        self.spell = spell = self.pick(SPELLINGS)
        said = self.pick([spell] * 4 + [lambda k, n: f"Let me see. The answer is {'ABCD'[k]}."])
        ids = self.pick([int, "q{}".format, lambda n: f"{(n + 3) * 2654435761 % 2**32:x}"])
        truth = self.pick([int, bool, float])
        of_items, of_answers = (
            {title: make for title, make in extras.items() if rng.random() < 0.2}
            for extras in (OF_ITEMS, OF_ANSWERS)
        )
        if spell is SPELLINGS[-1] or rng.random() < 0.2:
            of_items["options"] = lambda rng, n: OPTIONS[n]
        of_items = {name["item"]: lambda rng, n: ids(n), **of_items}
        of_items[name["key"]] = lambda rng, n: spell(KEY[n], n)
        marked, self.about = rng.random() < 0.5, list(of_items)
        self.rows = [
            [
                {title: make(rng, n) for title, make in (of_items | of_answers).items()}
                | {name["choice"]: said(k, n)}
                | ({name["correct"]: truth(k == KEY[n])} if marked else {})
                for n, k in enumerate(own)
            ]
            for own in CHOICE
        ]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def save(self, path, rows, suffix=None):
        path.parent.mkdir(parents=True, exist_ok=True)
        suffix, frame = suffix or self.pick([".csv", ".tsv", ".jsonl", ".json"]), pd.DataFrame(rows)
        path = path.with_name(path.name + suffix)
        if suffix.endswith("sv"):
            frame.to_csv(path, sep=",\t"[suffix == ".tsv"], index=False)
        else:
            frame.to_json(path, orient="records", lines=suffix == ".jsonl")

    def split(self, row):
        """A record's fields about the item, and those about the answer."""
        return ({t: v for t, v in row.items() if (t in self.about) == k} for k in (True, False))

    def run(self, j):
        """One LLM's records, with a summary above them."""
        summary = {self.name["model"]: LLMS[j], "accuracy": round((CHOICE[j] == KEY).mean(), 4)}
        return summary | {self.wrapper: self.rows[j]}

    def long(self, folder):
        rows = [{self.name["model"]: llm} | r for j, llm in enumerate(LLMS) for r in self.rows[j]]
        if self.rng.random() < 0.3:
            rows = [rows[k] for k in self.rng.permutation(len(rows))]
        if self.rng.random() < 0.3:
            rows = [{"row": k} | row for k, row in enumerate(rows)]
        titles = self.rng.permutation(list(rows[0]))
        self.save(folder / "results", [{title: row[title] for title in titles} for row in rows])

    def wide(self, folder):
        pattern, rows = self.pick(["{0}", "{0}_{1}", "{1}_{0}", "{0} ({1})"]), []
        for own in zip(*self.rows, strict=True):
            rows.append(next(self.split(own[0])))
            for llm, (_, answer) in zip(LLMS, map(self.split, own), strict=True):
                titles = [self.name["choice"]] if pattern == "{0}" else answer
                rows[-1] |= {pattern.format(llm, title): answer[title] for title in titles}
        self.save(folder / "results", rows)

    def turned(self, folder):
        def row(label, records, role):
            cells = {str(r[self.name["item"]]): r[self.name[role]] for r in records}
            return {self.name["model"]: label} | cells

        if self.spell is SPELLINGS[-1]:  # there is no place for the options' text
            return self.long(folder)
        rows = [row(llm, own, "choice") for llm, own in zip(LLMS, self.rows, strict=True)]
        return self.save(folder / "results", [row("key", self.rows[0], "key"), *rows], ".csv")

    def nested(self, folder):
        by_item = [
            next(self.split(own[0]))
            | {"runs": {llm: [*self.split(r)][1] for llm, r in zip(LLMS, own, strict=True)}}
            for own in zip(*self.rows, strict=True)
        ]
        by_llm = dict(zip(LLMS, self.rows, strict=True))
        runs = [self.run(j) for j in range(len(LLMS))]
        document = self.pick([by_item, by_llm, {self.wrapper: by_llm, "version": 2}, runs])
        (folder / "results.json").write_text(json.dumps(document))

    def files(self, folder):
        place, suffix = self.pick(["{}", "{}/predictions"]), self.pick([".csv", ".jsonl", None])
        for j, llm in enumerate(LLMS):
            if suffix:
                self.save(folder / place.format(llm), self.rows[j], suffix)
            else:
                (folder / f"run{j}.json").write_text(json.dumps(self.run(j)))

    def write(self, folder):
        folder.mkdir()
        self.wrapper = self.pick(["results", "samples", "details", "ergebnisse"])
        self.pick([self.long, self.long, self.wide, self.turned, self.nested, self.files])(folder)
        return folder


def is_fleet(data):
    """Whether each LLM chose as it did, whatever the order of the items."""
    if (data.n_llms, data.n_items) != CHOICE.shape:
        return False
    names = data.models.tolist()
    found = [[llm in name or name == f"run{j}" for name in names] for j, llm in enumerate(LLMS)]
    if not all(map(any, found)):
        return False
    ours = np.vstack([data.key, data.choice[np.argmax(found, 1)]]).T.tolist()
    return sorted(ours) == sorted(np.vstack([KEY, CHOICE]).T.tolist())
