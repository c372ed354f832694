"""`collect`: put questions to an LLM and return its answers."""

import contextlib
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nrmjax.collectors import prompts
from nrmjax.collectors.answers import Answer, Backend
from nrmjax.collectors.assemble import assemble
from nrmjax.collectors.journal import journal_path, open_journal
from nrmjax.collectors.local import DTYPES, LocalModel
from nrmjax.collectors.questions import Question, read_questions, restrict
from nrmjax.collectors.session import Examiner, Interview, Session, one_by_one
from nrmjax.data.responses import UNPARSED, Responses, load_archive
from nrmjax.errors import InputError, some, warn
from nrmjax.files.writing import PathLike, ledger
from nrmjax.progress import progress_bar
from nrmjax.replies.completions import option_of_token

_SCORING = {"logprobs": "letter", "choices": "generated"}
_SMALLEST_CONTEXT = 500  # shorter prompts often tie by chance


def collect(
    questions: Any,
    model: PathLike,
    *,
    url: str | None = None,
    output: PathLike | None = None,
    name: str | None = None,
    items: Any = None,
    adaptive: Examiner | Interview | None = None,
    benchmark: str | None = None,
    split: str | None = None,
    subset: str | None = None,
    key_format: Literal["letter", "text", "from0", "from1"] | None = None,
    mode: Literal["logprobs", "choices"] = "logprobs",
    prompt: str | None = None,
    chat: bool | None = None,
    spelling: str | None = None,
    max_tokens: int = 32,
    batch_size: int = 8,
    device: str | None = None,
    dtype: str | None = None,
    api_key_env: str | None = None,
    top_k: int = 20,
    concurrency: int = 4,
    retries: int = 6,
    timeout: float = 120.0,
    extra_body: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> Responses:
    """Ask an LLM multiple-choice questions, zero-shot, and read its first token's letters.

    Args:
        questions: A JSON Lines, JSON, CSV or Parquet file or a list of them; "hf:NAME" for a
            Hugging Face dataset; or a dataset, a DataFrame or a list of dicts.
        model: A transformers model's name or folder; with `url`, the name the endpoint knows.
        url: The base of an OpenAI-compatible endpoint, such as "http://localhost:8000/v1".
        output: An `.npz` archive to write. A journal beside it lets the same call resume.
        name: The LLM's name in the result; by default `model`.
        items: A selection, as a file or a DataFrame: only its items are asked.
        adaptive: Picks each question in turn. The result holds only those asked.
        benchmark: The benchmark of questions that name none.
        split: A Hugging Face dataset's split; by default "test".
        subset: A Hugging Face dataset's configuration.
        key_format: How keys are written, where the data cannot tell.
        mode: "logprobs" for the letters' probabilities, "choices" to read generated text.
        prompt: A template with {question} and {options}, and perhaps {letters} and {benchmark}.
        chat: Whether to wrap the prompt as a chat. By default, yes if the model has a template.
        spelling: Count only tokens of this form, such as " A". By default all forms are added.
        max_tokens: The longest reply in choices mode.
        batch_size: Prompts per pass of a local model.
        device: A local model's torch device; by default CUDA if there is one.
        dtype: A local model's precision; by default float32 on a CPU, else as saved.
        api_key_env: The environment variable that holds the key; by default OPENAI_API_KEY.
        top_k: How many tokens the endpoint is asked to list.
        concurrency: Requests in flight at once.
        retries: Further tries of a request after a rate limit, a server error or a timeout.
        timeout: Seconds to wait for a reply.
        extra_body: More fields for each request, such as a switch that turns thinking off.
        progress: Show a progress bar; by default in terminals and notebooks.

    Raises:
        InputError: The questions, the settings or the endpoint cannot be used.
        ConnectionError: The endpoint keeps failing. With `output`, the same call resumes.
    """
    model = os.fspath(model)
    template = prompts.DEFAULT_TEMPLATE if prompt is None else prompt
    prompts.check_template(template)
    _check_settings(mode, spelling, dtype, output, timeout)
    _at_least(1, max_tokens=max_tokens, batch_size=batch_size, concurrency=concurrency)
    _at_least(2, top_k=top_k)
    _at_least(0, retries=retries)
    local, generates = url is None, mode == "choices"
    requests = {"api_key_env": api_key_env, "extra_body": extra_body or None, "top_k": top_k}
    requests |= {"concurrency": concurrency, "retries": retries, "timeout": timeout}
    for unused, where, given in (
        (local, "endpoints, with a --url", requests),
        (not local, "local models", {"batch_size": batch_size, "device": device, "dtype": dtype}),
        (generates, "logprobs mode", {"spelling": spelling, "top_k": top_k}),
    ):
        for setting, value in given.items():
            if unused and value != (collect.__kwdefaults__ or {})[setting]:
                raise InputError(f"{setting} is only for {where}. Leave it out.")
    offered = read_questions(
        questions, benchmark=benchmark, split=split, subset=subset, key_format=key_format
    )
    if items is not None:
        offered = restrict(offered, items)
    name = name or model
    available = assemble(name, offered, [None] * len(offered), {})  # fails before anything is paid

    length = max_tokens if generates else None
    backend: Backend
    closing = contextlib.ExitStack()
    if url is None:
        backend = LocalModel(
            model,
            chat=chat,
            max_tokens=length,
            spelling=spelling,
            batch_size=batch_size,
            device=device,
            dtype=dtype,
        )
    else:
        from nrmjax.collectors.client import Client
        from nrmjax.collectors.endpoint import Endpoint

        route = "completions" if chat is False else "chat/completions"
        client = Client(url, route, api_key_env=api_key_env, retries=retries, timeout=timeout)
        closing.callback(client.close)
        backend = Endpoint(
            client,
            model,
            prompts.render(template, prompts.PROBE),
            chat=chat is not False,
            max_tokens=length,
            spelling=spelling,
            top_k=top_k,
            concurrency=concurrency,
            extra_body=extra_body or {},
        )
    settings = {"model": model, "scoring": _SCORING[mode], "prompt": template}
    settings |= {"spelling": spelling, "max_tokens": length, **backend.settings}
    # Archives get shared, so the address stays in the journal; and a server may lower the top-k.
    protocol = {k: v for k, v in settings.items() if v is not None and k not in ("url", "top_k")}
    protocol |= {"tool": "nrmjax", "shots": 0}

    interview = adaptive if isinstance(adaptive, Interview | None) else one_by_one(adaptive)
    plan = interview and interview.plan
    by_name = {(question.benchmark, question.item): question for question in offered}

    def ask(places: list[tuple[str, str]]) -> list[Responses]:
        wanted = [by_name[place] for place in places]
        pairs = zip(wanted, session.ask(wanted), strict=True)
        return [assemble(name, [question], [answer], protocol) for question, answer in pairs]

    with (
        closing,
        open_journal(output, settings | {"plan": plan}) as journal,
        progress_bar(progress) as tick,
    ):
        if output is not None:
            _check_replaceable(Path(output), available, resumed=bool(journal), planned=bool(plan))
        session = Session(backend, journal, template, tick)
        try:
            if interview is None:
                session.ask(offered)
            else:
                interview.conduct(available, ask)
        except ConnectionError as error:
            kept = " Answers so far are kept: run the same command to resume." if output else ""
            raise ConnectionError(f"{error}{kept}") from None
        asked, answers = list(session.answers), list(session.answers.values())
        if not asked:
            raise InputError("The adaptive test asked nothing. Give it the questions of its bank.")
        if not any(answers):
            raise InputError(f"No question got an answer: {session.failures[0]}.")
        data = assemble(name, asked, answers, protocol | ({"plan": plan} if plan else {}))
        if output is not None:
            data.save(output)
    if output is not None and plan:
        journal_path(output).unlink()  # the next verdict must not rest on these answers
        if n_resumed := len(journal) - session.n_new:
            warn(f"{n_resumed:,} answers come from the journal of a run that was interrupted.")
    elif output is not None and not session.n_new:
        warn(
            f"Every answer comes from {journal_path(output)}. If the LLM has changed since, "
            "delete that file and run again."
        )
    _warn_of_doubts(data, answers, session.failures)
    _warn_of_a_ceiling(asked, answers)
    return data


def _check_replaceable(output: Path, new: Responses, *, resumed: bool, planned: bool) -> None:
    """Refuse to replace answers that neither this run nor its journal can give again."""
    ledger().check(output)
    if not output.is_file() or not output.stat().st_size:
        return
    fix = "Choose another output, or delete that file."
    try:
        old = load_archive(output)
    except InputError as error:
        raise InputError(f"{output} exists, and is not replaced. {fix} ({error})") from None
    if others := sorted(set(old.models) - set(new.models)):
        raise InputError(
            f"{output} holds the answers of {some(others)}, and is not replaced. {fix} "
            "`nrmjax convert` joins archives."
        )
    if planned and not all("plan" in run for run in old.runs or [{}]):
        raise InputError(f"{output} holds a run that a few questions would not replace. {fix}")
    had, asks = (set(zip(d.benchmark, d.items, strict=True)) for d in (old, new))
    collected = resumed and all(run.get("tool") == "nrmjax" for run in old.runs)
    if had - asks and not collected:
        raise InputError(
            f"{output} holds {len(had - asks):,} items that this run does not ask, and is not "
            f"replaced. {fix}"
        )


def _at_least(least: int, **counts: int) -> None:
    for setting, count in counts.items():
        if not isinstance(count, int) or count < least:
            raise InputError(f"{setting} is {count!r}. It must be a whole number from {least}.")


def _check_settings(
    mode: str, spelling: str | None, dtype: str | None, output: PathLike | None, timeout: float
) -> None:
    if mode not in _SCORING:
        raise InputError(f"mode is {mode!r}. Use one of {some(_SCORING)}.")
    if dtype is not None and dtype not in DTYPES:
        raise InputError(f"dtype is {dtype!r}. Use one of {some(DTYPES)}.")
    if spelling is not None and (option_of_token(spelling) != 0 or "A" not in spelling):
        raise InputError(f"spelling is {spelling!r}. Write option A's token, such as ' A' or 'A'.")
    if output is not None and (Path(output).suffix.lower() != ".npz" or Path(output).is_dir()):
        raise InputError(f"{output}: the output is a responses archive. Name a file FILE.npz.")
    if not 0 < timeout < 1e6:
        raise InputError(f"timeout is {timeout!r}. Give a positive number of seconds.")


def _warn_of_doubts(
    data: Responses, answers: Sequence[Answer | None], failures: Sequence[str]
) -> None:
    if failures:
        warn(
            f"{answers.count(None):,} of {data.n_items:,} questions got no answer and are missing "
            f"(first: {failures[0]}). Running again asks them again."
        )
    unparsed = [a for a, k in zip(answers, data.choice[0], strict=True) if a and k == UNPARSED]
    if cut := sum(answer.cut for answer in unparsed):
        warn(
            f"{cut:,} of {data.n_items:,} replies were cut off: counted as unparsed. Raise "
            "--max-tokens, with another output."
        )
    if vague := len(unparsed) - cut:
        warn(f"{vague:,} of {data.n_items:,} replies name no option: counted as unparsed.")
    if data.letter_mass is not None and (mass := float(np.nanmean(data.letter_mass))) < 0.5:
        warn(
            f"The letters hold only {mass:.1%} of the first token on average, so their "
            "probabilities may not reflect what the LLM would answer. Try another prompt."
        )
    served = {answer.served for answer in answers if answer and answer.served}
    if len(served) > 1:
        warn(f"The replies come from several LLMs: {some(sorted(served))}. Pin one by its name.")
    providers = Counter(answer.provider for answer in answers if answer and answer.provider)
    if len(providers) > 1:
        warn(
            "The replies come from several providers, whose weights may differ: "
            f"{', '.join(f'{n:,} from {name!r}' for name, n in providers.most_common())}. "
            "Pin one with --extra-body."
        )


def _warn_of_a_ceiling(asked: Sequence[Question], answers: Sequence[Answer | None]) -> None:
    """Truncation that is too slight to prove on one prompt gives the longest ones one count."""
    lengths = defaultdict(list)
    for question, answer in zip(asked, answers, strict=True):
        if answer and answer.prompt_tokens:
            lengths[answer.prompt_tokens].append(len(question.text + "".join(question.options)))
    most = max(lengths, default=0)
    if len(lengths) > 1 and most >= _SMALLEST_CONTEXT and len(set(lengths[most])) >= 3:
        warn(
            f"The server counted exactly {most:,} tokens in the {len(lengths[most]):,} longest "
            "prompts, so it may have truncated them. Raise its context length, and collect again "
            "with another output."
        )
