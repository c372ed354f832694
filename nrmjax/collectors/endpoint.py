"""An LLM behind an OpenAI-compatible endpoint."""

import dataclasses
import hashlib
import json
import re
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any

from nrmjax.collectors.answers import Answer, Deliver, NoAnswerError, from_top_tokens
from nrmjax.collectors.client import KEY_ADVICE, Client, ExhaustedError, RejectedError
from nrmjax.collectors.prompts import PROBE, Prompt
from nrmjax.data.responses import UNPARSED
from nrmjax.errors import InputError, some, warn
from nrmjax.files.stopping import cleanup
from nrmjax.replies.completions import SENTINEL, is_cut, text_of, tokens_of

MIN_PROBE_MASS = 0.01
MAX_FAILURES_IN_A_ROW = 10
SECONDS_FOR_REPLIES_IN_FLIGHT = 3
_TRIES_FOR_LOGPROBS = 3
_WORD = re.compile(
    r"[\u3040-\u9fff]{1,3}|[^\s\u3040-\u9fff]+"
)  # Chinese and Japanese have no spaces
_OURS = {"model", "messages", "prompt", "stream", "n", "echo", "logprobs", "top_logprobs"}
_USE_CHOICES = "Or collect choices alone with --mode choices."


class Endpoint:
    """A `Backend`. Its first request is `probe`, a question that shows whether asking is of use."""

    def __init__(
        self,
        client: Client,
        model: str,
        probe: Prompt,
        *,
        chat: bool,
        max_tokens: int | None,
        spelling: str | None,
        top_k: int,
        concurrency: int,
        extra_body: Mapping[str, Any],
    ) -> None:
        """`max_tokens` is None to ask for log-probabilities, and a length to ask for text."""
        if clash := _OURS.intersection(extra_body):
            raise InputError(f"The extra body sets {some(clash)}, which collect sets. Remove it.")
        self._client, self._chat, self._spelling = client, chat, spelling
        self._probe = probe
        self._trial: Answer | None = None
        self._concurrency, self._top_k = concurrency, top_k
        self._generates = max_tokens is not None
        self._failures_in_a_row, self._any_answer = 0, False
        self._body: dict[str, Any] = {
            "model": model,
            "max_tokens": max_tokens or 1,
            "temperature": 0 if self._generates else 1,
            **extra_body,
        }
        if "max_completion_tokens" in extra_body:
            del self._body["max_tokens"]
        self.settings: dict[str, Any] = {
            "backend": "endpoint",
            "url": client.name,
            "chat_template": chat,
            "top_k": None if self._generates else top_k,
            "extra_body_hash": _digest(extra_body) if extra_body else None,
        }

    def ask(self, prompts: Sequence[Prompt], deliver: Deliver, resumed: bool) -> None:
        if self._trial is None:
            self._in_threads(self._check, 1)
        self._any_answer |= resumed
        waiting, lock = deque(prompts), threading.Lock()

        def work() -> None:
            while True:
                with lock:
                    if not waiting:
                        return
                    # Bad questions come in runs, so a run of failures tries the far end.
                    far = self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW // 2
                    prompt = waiting.pop() if far else waiting.popleft()
                result = self._answer(prompt)
                deliver(prompt, result)
                with lock:
                    self._count(result)

        self._in_threads(work, min(self._concurrency, len(prompts)))

    def _in_threads(self, work: Callable[[], None], count: int) -> None:
        """Run `work` on threads. This one only waits, briefly, as Ctrl-C needs on Windows."""
        errors: list[BaseException] = []
        running = [Future[None]() for _ in range(count)]

        def guarded(done: Future[None]) -> None:
            try:
                work()
            except BaseException as error:
                errors.append(error)
                self._client.stop.set()
            done.set_result(None)

        def keep_replies_in_flight() -> None:
            if not all(done.done() for done in running):
                self._client.stop.set()
                wait(running, SECONDS_FOR_REPLIES_IN_FLIGHT)

        with cleanup(keep_replies_in_flight):
            for done in running:  # a pool's threads would hold up the exit
                threading.Thread(target=guarded, args=[done], daemon=True).start()
            while wait(running, 0.1).not_done:
                pass
        if errors:
            raise errors[0]

    def _count(self, result: Answer | NoAnswerError) -> None:
        if isinstance(result, Answer):
            self._failures_in_a_row, self._any_answer = 0, True
            return
        self._failures_in_a_row += 1
        if self._failures_in_a_row < MAX_FAILURES_IN_A_ROW:
            return
        if not (self._any_answer and self._still_works()):
            raise ConnectionError(
                f"{self._client.name}: {self._failures_in_a_row} questions in a row got no answer "
                f"({result})."
            )
        self._failures_in_a_row = 0

    def _still_works(self) -> bool:
        """Whether the trial question is answered again, which puts a fault on the question."""
        try:
            self._read(self._post(self._probe), self._probe)
        except (ExhaustedError, RejectedError, NoAnswerError):
            return False
        return True

    def _post(self, prompt: Prompt) -> dict[str, Any]:
        body = dict(self._body)
        if self._chat:
            body["messages"] = [{"role": "user", "content": prompt.text}]
        else:
            body["prompt"] = prompt.text
        if not self._generates:
            k = self._top_k
            body |= {"logprobs": True, "top_logprobs": k} if self._chat else {"logprobs": k}
        return self._client.post(body)

    def _read(self, reply: dict[str, Any], prompt: Prompt) -> Answer:
        if self._generates:
            text, first = self._client.redact(_text(reply)), reply["choices"][0]
            if first.get("finish_reason") == "repetition":  # vLLM stopped a reply that looped
                text = ""
            answer = Answer(
                text=text, cut=is_cut(first), sampled=self._body.get("temperature") != 0
            )
        else:
            top = _top_tokens(reply)
            answer = from_top_tokens(top, prompt.n_options, self._top_k, self._spelling)
        served, provider = (
            self._client.redact(name) if isinstance(name, str) else None
            for name in (reply.get("model"), reply.get("provider"))
        )
        usage = reply.get("usage")
        tokens = usage.get("prompt_tokens") if isinstance(usage, dict) else None
        tokens = tokens if isinstance(tokens, int) else None
        return dataclasses.replace(answer, served=served, provider=provider, prompt_tokens=tokens)

    def _unless_truncated(self, answer: Answer, prompt: Prompt) -> Answer | NoAnswerError:
        """A text has no fewer tokens than words, so a lower count shows that the server cut it.

        The trial question shows whether the server's counts are real.
        """
        trial, read = self._trial and self._trial.prompt_tokens, answer.prompt_tokens
        words = len(_WORD.findall(prompt.text))
        if trial and read and len(_WORD.findall(self._probe.text)) <= trial < read < words:
            return NoAnswerError(
                f"the server truncated a prompt of {words:,} words to {read:,} tokens; raise its "
                "context length"
            )
        return answer

    def _reply(self, prompt: Prompt) -> tuple[dict[str, Any], Answer]:
        """Some servers leave out the log-probabilities now and then."""

        def once() -> tuple[dict[str, Any], Answer]:
            return (reply := self._post(prompt)), self._read(reply, prompt)

        return self._client.retrying(once, NoAnswerError, _TRIES_FOR_LOGPROBS)

    def _answer(self, prompt: Prompt) -> Answer | NoAnswerError:
        try:
            return self._unless_truncated(self._reply(prompt)[1], prompt)
        except (RejectedError, NoAnswerError, ExhaustedError) as error:
            if isinstance(error, ExhaustedError) and not self._still_works():
                raise
            return NoAnswerError(str(error).removesuffix("."))

    def _adapt(self, complaint: str) -> bool:
        """Change the request as a refusal suggests, if that leaves its meaning alone."""
        if "max_completion_tokens" in complaint and "max_tokens" in self._body:
            self._body["max_completion_tokens"] = self._body.pop("max_tokens")
        elif "temperature" in complaint and "temperature" in self._body:
            del self._body["temperature"]
            if self._generates:
                warn("The endpoint refuses temperature 0, so its choices are sampled.")
        elif "logprobs" in complaint and not self._generates and self._top_k > 5:
            self._top_k = 5
        else:
            return False
        return True

    def _check(self) -> None:
        name = self._client.name
        or_choices = "" if self._generates else f" {_USE_CHOICES}"
        while True:
            try:
                reply, answer = self._reply(self._probe)
                break
            except RejectedError as error:
                if self._adapt(complaint := str(error).lower()):
                    continue
                fix = f"Check the settings.{or_choices}"
                if re.search("log.?prob", complaint) and not self._generates:
                    fix = "Collect choices alone with --mode choices."
                elif error.status == 403:
                    fix = f"Check that your key may use this LLM. {KEY_ADVICE}"
                raise InputError(f"{name} refused a trial question ({error}). {fix}") from None
            except NoAnswerError as error:
                raise InputError(
                    f"{name}: on a trial question, {error}. Check the server's settings."
                    + or_choices
                ) from None
        self._trial = answer
        if answer.text is not None:
            if answer.choice(PROBE.options) == UNPARSED:
                fault = "was cut off" if answer.cut else "names no option"
                raise InputError(
                    f"{name}: the reply to a trial question, {answer.text[:80]!r}, {fault}. "
                    "Raise --max-tokens if it thinks first, or change the prompt."
                )
            return
        top = sorted(_top_tokens(reply), key=lambda pair: -pair[1])
        if len(top) < 2 or top[1][1] <= SENTINEL:
            raise InputError(
                f"{name} reports a probability for one token only, which says no more than a "
                f"choice. Turn off top_p and speculative decoding on the server. {_USE_CHOICES}"
            )
        if sum(p or 0 for p in answer.mass or []) < MIN_PROBE_MASS:
            raise InputError(
                f"{name}: on a trial question the letters hold under {MIN_PROBE_MASS:.0%} of the "
                f"first token, which is mostly {self._client.redact(top[0][0])!r}. Turn thinking "
                f"off with --extra-body, or change the prompt. {_USE_CHOICES}"
            )
        if self._top_k != self.settings["top_k"]:
            warn(f"The endpoint refuses a top-k of {self.settings['top_k']}, so 5 is used.")


def _digest(extra_body: Mapping[str, Any]) -> str:
    """Enough to notice a change. The fields themselves may hold a gateway's secret."""
    return hashlib.sha256(json.dumps(dict(extra_body), sort_keys=True).encode()).hexdigest()[:12]


def _text(reply: dict[str, Any]) -> str:
    try:
        return text_of(reply["choices"][0])
    except (LookupError, TypeError, AttributeError):
        raise NoAnswerError("the reply has no completion") from None


def _top_tokens(reply: dict[str, Any]) -> list[tuple[str, float]]:
    """The first token's alternatives, from the chat shape or the older completions shape."""
    try:
        return tokens_of(reply["choices"][0]["logprobs"])[0][1]
    except (LookupError, TypeError, AttributeError, ValueError):
        return []
