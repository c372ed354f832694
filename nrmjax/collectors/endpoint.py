"""An LLM behind an OpenAI-compatible endpoint."""

import dataclasses
import hashlib
import json
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from nrmjax.collectors.answers import Answer, Deliver, NoAnswerError, from_top_tokens
from nrmjax.collectors.client import Client, EndpointError, RejectedError
from nrmjax.collectors.prompts import Prompt
from nrmjax.data.errors import InputError, some, warn
from nrmjax.data.responses import UNPARSED
from nrmjax.text.completions import SENTINEL, text_of, tokens_of
from nrmjax.text.replies import choice_of_text

ROUTES = {"chat": "chat/completions", "completions": "completions"}
MIN_PROBE_MASS = 0.01
MAX_FAILURES_IN_A_ROW = 10
_TRIES_FOR_LOGPROBS = 3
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
        self._probe: Prompt | None = probe
        self._concurrency, self._top_k = concurrency, top_k
        self._generates = max_tokens is not None
        self._failures_in_a_row = 0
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

    def ask(self, prompts: Sequence[Prompt], deliver: Deliver) -> None:
        if self._probe is not None:
            self._check(self._probe)
            self._probe = None
        waiting, lock, stop = iter(prompts), threading.Lock(), self._client.stop
        errors = []

        def work() -> None:
            try:
                while not stop.is_set():
                    with lock:
                        prompt = next(waiting, None)
                    if prompt is None:
                        return
                    result = self._answer(prompt)
                    deliver(prompt, result)
                    with lock:
                        self._count(result)
            except BaseException as error:
                errors.append(error)
                stop.set()

        # Leaving the block waits for requests in flight: they are paid for, so they are kept.
        with ThreadPoolExecutor(self._concurrency) as pool:
            try:
                workers = [pool.submit(work) for _ in range(min(self._concurrency, len(prompts)))]
                for worker in workers:
                    worker.result()
            except BaseException:
                stop.set()
                raise
        if errors:
            raise errors[0]

    def _count(self, result: Answer | NoAnswerError) -> None:
        self._failures_in_a_row = 0 if isinstance(result, Answer) else self._failures_in_a_row + 1
        if self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
            raise EndpointError(
                f"{self._client.name}: {self._failures_in_a_row} questions in a row got no answer "
                f"({result})."
            )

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
            answer = Answer(text=self._client.redact(_text(reply)))
        else:
            top = _top_tokens(reply)
            answer = from_top_tokens(top, prompt.n_options, self._top_k, self._spelling)
        served = reply.get("model")
        served = self._client.redact(served) if isinstance(served, str) else None
        return dataclasses.replace(answer, served=served)

    def _answer(self, prompt: Prompt) -> Answer | NoAnswerError:
        attempt = 0
        while True:
            try:
                return self._read(self._post(prompt), prompt)
            except RejectedError as error:
                return NoAnswerError(str(error))
            except NoAnswerError as error:
                if attempt + 1 == _TRIES_FOR_LOGPROBS:
                    return error
            self._client.back_off(attempt)
            attempt += 1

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

    def _check(self, probe: Prompt) -> None:
        name, attempt = self._client.name, 0
        while True:
            try:
                reply = self._post(probe)
                answer = self._read(reply, probe)
                break
            except RejectedError as error:
                if not self._adapt(str(error).lower()):
                    fix = "" if self._generates else f" {_USE_CHOICES}"
                    raise InputError(
                        f"{name} refused a trial question ({error}). Check the settings.{fix}"
                    ) from None
            except NoAnswerError as error:
                if (attempt := attempt + 1) == _TRIES_FOR_LOGPROBS:
                    fix = "" if self._generates else f" {_USE_CHOICES}"
                    raise InputError(
                        f"{name}: on a trial question, {error}. Check the server's settings.{fix}"
                    ) from None
        if answer.text is not None:
            if choice_of_text(answer.text, probe.n_options) == UNPARSED:
                raise InputError(
                    f"{name}: the reply to a trial question, {answer.text[:80]!r}, names no "
                    "option. Raise --max-tokens if it thinks first, or change the prompt."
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
