"""What a column's name suggests. A name only proposes a role: the cells must bear it out."""

import functools
import re
from collections.abc import Sequence

from nrmjax.readers.context import ROLES

# How surely a name stands for a role. A reading costs the sum over its roles.
FIRM, USUAL, LOOSE, HINT, BARE, NEVER = 0, 1, 1.5, 2, 4, 99
ROW_NUMBER, RECORD_KEY, STATED = "#", "(key)", "(stated accuracy)"

_DONE = "parsed|extracted|filtered|cleaned|processed"
_WHAT = "pred|prediction|answer|choice|option|letter|label|index|idx|response"
_REPLY = re.compile(r"((model|llm|raw)_)?(response|output|completion|generation|reply)|raw(_\w+)?")
_SHUFFLED = re.compile(r"^(shuffled|permuted)_|_(shuffled|permuted)$")  # rivals the plain name
_NAMES = {  # for each role, its firm names, its usual ones, and words that hint at it
    "model": (
        "(model|llm)(_name|_id)?|models|examinee|respondent|subject_id",
        "system|engine",
        "model|llm|system|engine|provider|agent|who|method|participant|person|checkpoint|^name$",
    ),
    "item": (
        "items?|(item|question|doc|instance|example|problem|task)_id|qid",
        "(sample_|custom_)?id|question_(number|no)|idx|index|pid",
        "(^|_)(u?u?id|idx|index|no|nr|num|number|q|item|example|doc|key)(_|$)",
    ),
    "question": ("question(_text)?|stem", "problem(_text)?|query|input|prompt", ""),
    "benchmark": ("benchmark(_name)?|task(_name)?|dataset", "subject|subset|category", ""),
    "part": ("split|language|lang|domain|topic|subtask|subcategory", "", ""),
    "sample": ("sample|epoch|trial|repeat|repetition|seed|attempt", "", "run|rep|iter|try|^n$"),
    "key": (
        f"(answer_)?key|gold|(gold|correct|right|true|expected|gt)_({_WHAT})|ground_truth|gt"
        "|answer_(index|idx)|cop|y_true",
        "target|truth|label|reference|expected|solutions?|keys|answers?|correct(_answers)?|right",
        "gold|truth|true|correct|right|(^|_)(ref|gt|sol)(_|$)|target|expect|key|actual",
    ),
    "choice": (
        f"choice|({_DONE})(_({_WHAT}))?|({_WHAT})_({_DONE})|extraction",
        f"pred(ict|icted|iction)?(_({_WHAT}))?|(model|llm)_({_WHAT})|chosen|selected|y_pred",
        "pred|guess|pick|(^|_)(out|ans|gen)|resp|cho[si]|select|given|repl|letter|said|final"
        "|majority",
    ),
    "correct": (
        "(is_)?(correct|right)|correctness|acc|exact_match",
        "((is|was|model|llm|pred|answer|exact|judged?)_)*(correct|right|hit|match(e[ds])?|ok)"
        "(_(flag|bool|answer|pred|prediction))?|judge|judge?ment|verdict|true_false|em|score"
        "|pass(ed)?|solved|f1(_score)?|accuracy|credit|reward|label",
        "correct|right|(^|_)(ok|acc|hit|f1)|pass|succe|solved|score|match|judg|verdict|graded?$"
        "|eval|result|outcome|status",
    ),
    "n_options": ("(n|num|number_of)_(options|choices)|option_count", "", ""),
    "options": ("(options|choices)(_text)?|answer_choices|endings", "all_choices|choice", ""),
    "cluster": (
        "cluster(_id)?|testlet|(passage|article|story|context)_id",
        "passage|article|story|paragraph|context",
        "",
    ),
    "revision": ("(model_)?revision|checkpoint", "", ""),
    "shots": ("shots|n_shots?|num_fewshot", "", ""),
    "error": ("((api|request)_)?(error|err|exception)(_(message|msg|text|type))?", "status", ""),
}
# What the names of a series of columns have beside their letters or numbers.
SERIES = {
    "logprob": re.compile(r"(^|_)(log_?p(robs?)?|lp|ll|loglik\w*|logits?)(_|$)"),
    "p": re.compile(r"(^|_)(p|probs?|probabilit(y|ies))(_|$)"),
    "options": re.compile(r"^$|(options?|choices?|answer|ans|opt|op|ending|sol|alt)(_text)?$"),
}
# Where 1 is bad news.
FAILURE = re.compile(
    r"(^|_)(wrong|incorrect|errors?|fail\w*|refused|truncated|timeout|loss|nll|ppl)(_|$)"
)
# Totals, and columns about the items or the LLMs, whose numbers or ticks would pass for answers.
_DESCRIPTION = re.compile(
    r"((grand|sub)_?)?(total|sum|mean|average|avg|median|accuracy|acc|score|overall|rank)(_\w+)?"
    r"|(is|has|n|no|num|pct)_.*|.*_(index|idx|id|count|length|len|type|level|year|flag)"
    r"|difficulty|level|year|grade|fold|round|turn|points|marks|weight|length|count|version|size"
    r"|params|parameters|temperature|open_source|open_weights|cached|rerun|flag|flagged|checked"
    r"|verified|valid|reviewed|majority|majority_vote|consensus|strict|loose|exact|symbolic|format"
    r"|(.*_)?(confidence|conf|certainty|tokens|time|ms|seconds|latency|cost|prob|logprob|rank)"
    r"|is|all|any|final|success|result|guess|pick|said|letter|out|unnamed_\d+"
    r"|(p|prob|logprob)_[a-z]|(.*_)?(timestamp|date|temperature|retries|attempts)"
)


@functools.lru_cache(1 << 16)
def simple(name: str) -> str:
    """ "Model Name", "modelName" and "model-name" all become "model_name"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", re.sub(r"\A[%#](?=.)", "n ", name[:200]))
    return re.sub(r"[\W_]+", "_", spaced.lower()).strip("_")


@functools.lru_cache(1 << 16)
def _named(title: str) -> dict[str, float]:
    """The roles of which this is a name. A field within another counts for a little less."""
    name, leaf = (_SHUFFLED.sub("", simple(x)) for x in (title, title.rpartition(".")[2]))
    found: dict[str, float] = {"choice": LOOSE} if _REPLY.fullmatch(leaf) else {}
    found |= {"item": LOOSE} if title == RECORD_KEY or name == "unnamed_0" else {}
    for role, patterns in _NAMES.items() if not found else ():
        for cost in (USUAL, FIRM):
            if name and re.fullmatch(patterns[cost], name):
                found[role] = cost
            elif leaf not in (name, "", "id", "label") and re.fullmatch(patterns[cost], leaf):
                found[role] = cost + 0.5
    return found


def role_of(title: str) -> str | None:
    return next(iter(_named(title)), None)


def is_description(title: str) -> bool:
    return bool(_DESCRIPTION.fullmatch(name := simple(title)) or FAILURE.search(name))


def is_remark(title: str) -> bool:
    """Whether a name is neither an LLM's nor an item's."""
    return is_description(title) or bool(role_of(title))


def rank(role: str, title: str) -> float:
    """A name of one role is of no other; but `answer` may be a choice, and `output` anything."""
    if role in (named := _named(title)):
        return named[role]
    shared = named.get("choice" if role in ("key", "correct") else "key") in (USUAL, LOOSE)
    if named and not (shared and role in ("key", "choice", "correct")) and title != RECORD_KEY:
        return NEVER
    hinted = _NAMES[role][2] and re.search(_NAMES[role][2], simple(title))
    if hinted and not (role == "choice" and rank("key", title) == HINT):
        return HINT
    return NEVER if is_description(title) else BARE


def known_names(row: Sequence[str], given: Sequence[str] = ()) -> int:
    """How many cells near the ends of a row name columns, and are unlikely to be values."""
    ends = {cell.strip() for cell in (*row[:40], *row[-10:]) if 0 < len(cell) < 40}
    values = (None, "correct", "error", "part")
    return sum(cell in given or cell in ROLES or role_of(cell) not in values for cell in ends)
