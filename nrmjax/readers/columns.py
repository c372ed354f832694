"""The names by which a table's columns are known."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from nrmjax.data.responses import LETTERS
from nrmjax.errors import InputError, some
from nrmjax.readers import patterns

# A script's own reading of a reply, which goes before the reply.
EXTRACTED = [
    *(
        name
        for done in ("parsed", "extracted", "filtered", "cleaned", "processed")
        for what in ("pred", "prediction", "answer", "choice", "option", "letter", "response")
        for name in (f"{done}_{what}", f"{what}_{done}")
    ),
    *("extraction", "extracted", "parsed"),
]
REPLIES = [
    *("response", "model_response", "output", "model_output", "llm_response", "llm_output"),
    *("completion", "generation", "reply", "raw_response", "raw_output", "raw_prediction"),
]
# Names that also stand for things other than the key.
VAGUE_KEYS = ["target", "truth", "label", "reference", "expected", "solution", "keys", "answer"]
VERDICTS = ["correct", "is_correct", "correctness", "right", "is_right", "acc", "exact_match"]
# Names that also stand for a confidence, a total or the state of a request.
VAGUE_VERDICTS = [
    *("score", "hit", "judge", "judgement", "judgment", "verdict", "true_false", "em", "accuracy"),
    *(
        "f1",
        "f1_score",
        "credit",
        "reward",
        "match",
        "passed",
        "success",
        "result",
        "outcome",
        "solved",
        "status",
    ),
]
# Where 1 is bad news.
FAILURE = re.compile(
    r"(^|_)(wrong|incorrect|errors?|fail|failed|refused|truncated|timeout|loss)(_|$)"
)
PASSAGES = ["passage", "article", "story", "paragraph", "context"]
PROMPTS = ["problem", "problem_text", "query", "input", "prompt"]  # only for items with no id
PARTS = ["split", "language", "lang", "domain", "topic", "subtask", "subcategory"]

# Where a table has two names of one role, the earlier one here counts.
_SYNONYMS = {
    "model": "model llm model_name model_id llm_name system examinee respondent subject_id models",
    "item": "item item_id question_id qid doc_id instance_id example_id problem_id sample_id id "
    "custom_id question_number question_no idx index items pid",
    "benchmark": "benchmark benchmark_name task task_name dataset subject subset category",
    "key": "key answer_key correct_answer gold gold_answer gold_label ground_truth correct_option "
    "correct_choice correct_letter true_answer true_label answer_index gold_index answer_idx "
    f"correct_index cop y_true expected_answer right_answer gt gt_answer {' '.join(VAGUE_KEYS)}",
    "n_options": "n_options num_options n_choices num_choices number_of_options option_count",
    "choice": f"choice {' '.join(EXTRACTED)} prediction pred predict predicted predicted_answer "
    "model_answer llm_answer chosen selected pred_answer predicted_label model_choice pred_label "
    "pred_letter predicted_letter predicted_option predicted_choice model_prediction y_pred "
    + " ".join(REPLIES),
    "correct": " ".join(VERDICTS + VAGUE_VERDICTS),
    "question": "question question_text stem",
    "options": "options choices answer_choices endings index2ans all_choices",
    "cluster": "cluster cluster_id testlet passage_id article_id story_id context_id "
    + " ".join(PASSAGES),
    "category": "",
    "revision": "revision model_revision checkpoint",
    "shots": "shots n_shot n_shots num_fewshot",
    "sample": "sample epoch trial repeat repetition seed attempt",
    **{name: name for name in ("positional", "letter_mass", "bound", "n_samples", "hash")},
    **{name: name for name in ("source_task", "source_id", "runs", "gaps")},
}
NAMES = {role: names.split() for role, names in _SYNONYMS.items()}
_ROLES = {name: role for role, names in NAMES.items() for name in names}
_HEADINGS = _ROLES.keys() - {*VAGUE_VERDICTS[1:], "parsed"}
_LABEL = r"([a-z]|\d\d?)"
_PER_OPTION = {
    "logprob": re.compile(
        rf"(?:log_?probs?|log_?p|lp|loglik|logit)_?{_LABEL}|(?:choice_|option_)?([a-z])_log_?probs?"
    ),
    "p": re.compile(
        rf"(?:probability_|probs_|prob_?|p_?){_LABEL}|(?:choice_|option_)?([a-z])_prob(?:s|ability)?"
    ),
}
_OPTION_TEXT = re.compile(
    rf"(option|choice|mc_answer|answer|ans|opt|op|ending|sol)_?{_LABEL}|()([a-z])"
)

Series = tuple[list[int], int | None]  # columns in option order; what their numbers count from


def simple(name: str) -> str:
    """ "Model Name", "modelName" and "model-name" all become "model_name"."""
    return name if name.isalnum() and (name.islower() or name.isdecimal()) else _simple(name)


@functools.lru_cache(1 << 16)
def _simple(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return re.sub(r"[\W_]+", "_", spaced.lower()).strip("_")


def role_of(name: str, given: Mapping[str, str]) -> str | None:
    """The role that a row's or column's name suggests. "answer" is taken for the key."""
    for role, chosen in given.items():
        if chosen and chosen == name:
            return role
    return None if (role := _ROLES.get(simple(name))) in given else role


def known_names(row: Sequence[str], given: Mapping[str, str]) -> int:
    """How many cells near the ends of a row are names of columns.

    The names that a verdict or a reply may have are left out, as cells hold such words too.
    """
    ends = {cell.strip() for cell in (*row[:40], *row[-10:]) if 0 < len(cell) < 80}
    return sum(simple(cell) in _HEADINGS or cell in given.values() for cell in ends if cell)


def checked_roles(given: Any) -> dict[str, str]:
    """`columns` as text: several names are joined by commas, and none is the empty string."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"columns is {given!r}. Give a dict, such as {{'choice': 'guess'}}.")
    roles = {}
    for role, name in (given or {}).items():
        if role not in NAMES and not re.fullmatch(r"option|(p|logprob)(_[A-Z])?", str(role)):
            raise InputError(
                f"There is no column role {role!r}. The roles are {some(NAMES, 14)}. For "
                "probabilities they are p, logprob and option, or p_A, p_B… or logprob_A…"
            )
        names = name if isinstance(name, list | tuple) else [] if name is None else [name]
        roles[role] = ",".join(map(str, names))
        patterns.check(roles[role], ("model", "item", "benchmark", "sample"), "The column")
    return roles


def candidates(header: Sequence[str], given: Mapping[str, str]) -> dict[str, list[int]]:
    """The columns that could play each role, by their names, the likeliest first."""
    places: dict[str, list[int]] = {}
    for j, title in enumerate(header):
        if title not in given.values():
            places.setdefault(simple(title), []).append(j)
    return {
        role: [j for j, title in enumerate(header) if title and title == given[role]]
        if role in given
        else [j for name in names for j in places.get(name, ())]
        for role, names in NAMES.items()
    }


def _in_order(found: Mapping[str, int]) -> Series:
    """The options from the first on, up to any gap."""
    base = None if "a" in found else 0 if "0" in found else 1
    names = LETTERS.lower() if base is None else map(str, range(base, 99))
    places = [found.get(name) for name in names] + [None]
    return [j for j in places[: places.index(None)] if j is not None], base


def per_option(header: Sequence[str], kind: str, given: Mapping[str, str]) -> Series | None:
    """The columns of "p" or "logprob". There are none if they leave a gap or repeat an option."""
    renamed = {title: role for role, title in given.items()}
    found = [
        (match[1] or match[2], j)
        for j, title in enumerate(header)
        if (match := _PER_OPTION[kind].fullmatch(simple(renamed.get(title, title))))
    ]
    places, base = _in_order(dict(found))
    if len(found) < 2 or not places:
        return None
    return (places, base) if len(places) == len(found) else ([], None)


def option_series(header: Sequence[str]) -> list[Series]:
    """Each series of columns such as option_a…, choice1… or ans0…; A, B, C… come last."""
    families: dict[str, dict[str, int]] = {}
    for j, title in enumerate(header):
        if match := _OPTION_TEXT.fullmatch(simple(title)):
            families.setdefault(match[1] or "", {}).setdefault(match[2] or match[4], j)
    series = (_in_order(families[stem]) for stem in sorted(families, key=lambda stem: not stem))
    return [found for found in series if len(found[0]) > 1]
