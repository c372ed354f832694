"""Which column of a table plays which role, from its name or the user's word."""

import re
from collections.abc import Iterable, Mapping, Sequence

from nrmjax.data.errors import InputError, some
from nrmjax.data.responses import LETTERS

# Where a table has two names of one role, the earlier one here counts.
SYNONYMS = {
    "model": "model llm model_name model_id llm_name system examinee respondent subject_id models",
    "item": "item item_id question_id qid doc_id instance_id example_id problem_id sample_id id "
    "custom_id question_number question_no idx index items",
    "benchmark": "benchmark benchmark_name task task_name dataset subject subset category",
    "key": "key answer_key correct_answer gold gold_answer gold_label ground_truth correct_option "
    "correct_choice correct_letter true_answer true_label target truth answer_index gold_index "
    "label reference expected solution keys",
    "n_options": "n_options num_options n_choices num_choices number_of_options option_count",
    "choice": "choice prediction pred predicted predicted_answer model_answer llm_answer chosen "
    "selected pred_answer predicted_label extracted_answer model_choice response model_response "
    "output model_output",
    "correct": "correct is_correct correctness right acc exact_match score",
    "question": "question question_text stem",
    "options": "options choices",
    "revision": "revision model_revision checkpoint",
    "shots": "shots n_shot n_shots num_fewshot",
    "sample": "sample epoch trial repeat repetition seed attempt",
    **{name: name for name in ("positional", "letter_mass", "bound", "n_samples", "hash")},
    **{name: name for name in ("source_task", "source_id", "runs")},
}
_NAMES = {role: names.split() for role, names in SYNONYMS.items()}
_KNOWN = {name for names in _NAMES.values() for name in names} | {"answer"}
_PER_OPTION = {
    "logprob": re.compile(
        r"(?:log_?probs?|log_?p|lp|loglik|logit)_?([a-z]|\d\d?)|([a-z])_log_?probs?"
    ),
    "p": re.compile(r"(?:probability_|probs_|prob_?|p_?)([a-z]|\d\d?)|([a-z])_prob(?:s|ability)?"),
    "text": re.compile(r"(?:option|choice)_?([a-z]|\d\d?)|([a-z])"),
}


def simple(name: str) -> str:
    """ "Model Name", "modelName" and "model-name" all become "model_name"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return re.sub(r"[\W_]+", "_", spaced.lower()).strip("_")


def role_of(name: str, given: Mapping[str, str]) -> str | None:
    """The role that a row's or column's name suggests. "answer" is taken for the key."""
    for role, chosen in given.items():
        if chosen == name:
            return role
    found = (role for role, names in _NAMES.items() if simple(name) in names and role not in given)
    return "key" if simple(name) == "answer" and "key" not in given else next(found, None)


def known_names(row: Sequence[str], given: Mapping[str, str]) -> int:
    """How many cells near the ends of a row are names of columns."""
    ends = {cell.strip() for cell in (*row[:40], *row[-10:]) if len(cell) < 80}
    return sum(simple(cell) in _KNOWN or cell in given.values() for cell in ends)


def check_roles(given: Mapping[str, str]) -> None:
    for role in given:
        if role not in SYNONYMS and not re.fullmatch(r"(p|logprob)_[A-Z]", str(role)):
            raise InputError(
                f"There is no column role {role!r}. The roles are {some(SYNONYMS, 10)}, "
                "and p_A, p_B… or logprob_A, logprob_B…"
            )


def find_roles(header: Sequence[str], given: Mapping[str, str]) -> dict[str, list[int]]:
    """The columns that bear each role's best name; more than one if that name is repeated."""
    places: dict[str, list[int]] = {}
    for j, title in enumerate(header):
        if title not in given.values():
            places.setdefault(simple(title), []).append(j)
    roles = {}
    for role, names in {**_NAMES, "answer": ["answer"]}.items():
        if role in given:
            found: Iterable[list[int]] = [[j for j, t in enumerate(header) if t == given[role]]]
        else:
            found = (places.get(name, []) for name in names)
        if best := next(filter(None, found), None):
            roles[role] = best
    return roles


def per_option(
    header: Sequence[str], kind: str, given: Mapping[str, str]
) -> tuple[list[int], int | None] | None:
    """The columns of one kind in option order, and what their numbers count from, if numbered.

    The list is empty if such columns exist but leave a gap or repeat an option.
    """
    renamed = {title: role for role, title in given.items()}
    found = [
        (match[1] or match[2], j)
        for j, title in enumerate(header)
        if (match := _PER_OPTION[kind].fullmatch(simple(renamed.get(title, title))))
    ]
    if len(found) < 2:
        return None
    places = dict(found)
    for base, names in (
        (None, LETTERS.lower()),
        (0, [str(k) for k in range(len(found))]),
        (1, [str(k + 1) for k in range(len(found))]),
    ):
        if sorted(names[: len(found)]) == sorted(name for name, _ in found):
            return [places[name] for name in names[: len(found)]], base
    return ([], None) if kind != "text" and places.keys() & {"a", "0", "1"} else None
