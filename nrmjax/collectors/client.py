"""Posting JSON with retries. The API key goes in one header and appears nowhere else."""

import email.utils
import ipaddress
import json
import logging
import math
import os
import re
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import httpx
import tenacity

from nrmjax.errors import InputError, warn

FIRST_BACKOFF = 0.5
MAX_BACKOFF = 30.0
MAX_WAIT = 120.0
MAX_REPLY_BYTES = 20_000_000
DEFAULT_KEY_VARIABLE = "OPENAI_API_KEY"
KEY_ADVICE = f"Put a valid key in {DEFAULT_KEY_VARIABLE}, or name its variable with --api-key-env."
_RETRY_DELAY = re.compile(rb'retryDelay[\\":\s]+(\d+(?:\.\d+)?)s')  # Gemini's, perhaps quoted

T = TypeVar("T")


class ExhaustedError(ConnectionError):
    """A request has no tries left. The endpoint may be at fault, or this request."""


class RejectedError(Exception):
    """The endpoint refused the content of one request."""

    def __init__(self, problem: str, status: int) -> None:
        super().__init__(problem)
        self.status = status


class _PassingError(Exception):
    """A fault that another try may not meet."""


def retry_after(headers: Mapping[str, str], body: bytes = b"") -> float | None:
    """The seconds that the server asks us to wait, if it says."""
    if delay := _RETRY_DELAY.search(body):
        return float(delay[1])
    for name, unit in (("retry-after-ms", 1e-3), ("retry-after", 1.0)):
        try:
            if math.isfinite(seconds := float(headers.get(name, "")) * unit):
                return max(seconds, 0.0)
        except ValueError:
            continue
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    return None if date is None else max(email.utils.mktime_tz(date) - time.time(), 0.0)


def _parse(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _fault(reply: Any) -> tuple[int, Any] | None:
    """The status and the error that a reply's body holds in place of a completion."""
    match reply:
        case {"choices": [{"error": error}, *_]} if error:
            return 502, error  # the provider failed midway
        case {"choices": [{"finish_reason": "error" | "abort" as reason}, *_]}:
            return 502, f"the server ended it with {reason!r}"
        case {"choices": [_, *_]}:
            return None
        case {"error": error} | [{"error": error}, *_] if error:
            code = str(error.get("code")) if isinstance(error, dict) else ""
            return int(code) if re.fullmatch("[45][0-9][0-9]", code) else 502, error
    return None if isinstance(reply, dict) else (502, None)


def _message(error: Any) -> str:
    """An error's words, with those of the provider that a gateway passes on."""
    match error:
        case {"metadata": {"raw": raw}} if raw:
            inner = _fault(_parse(raw) if isinstance(raw, str) else raw)
            return f"{error.get('message', '')}: {_message((inner and inner[1]) or raw)}"
        case {"message": message}:
            return str(message)
    return str(error)


def _read_key(variable: str | None) -> str:
    key = os.environ.get(variable or DEFAULT_KEY_VARIABLE, "").strip()
    # Neither message repeats its argument, which may be the key itself.
    if variable and not key:
        raise InputError(
            "The environment variable named for the API key is empty. Give the variable's name, "
            "not the key, and export it."
        )
    if not re.fullmatch(r"[!-~]*", key):
        raise InputError("The API key holds a space, a line break or non-ASCII text. Set it again.")
    return key


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Client:
    """One route of an endpoint. `name` is its URL without the query, which may hold a secret."""

    def __init__(
        self, url: str, route: str, *, api_key_env: str | None, retries: int, timeout: float
    ) -> None:
        try:
            parts = httpx.URL(url.strip() if re.fullmatch(r"\s*[!-~]+\s*", url) else "")
        except (httpx.InvalidURL, ValueError):
            parts = httpx.URL()
        if not parts.host or parts.scheme not in ("http", "https") or (parts.port or 1) >> 16:
            raise InputError("The URL is not valid. It looks like http://localhost:8000/v1.")
        if parts.userinfo:
            raise InputError(f"The URL holds a password. Put it in {DEFAULT_KEY_VARIABLE}.")
        path, mark, query = parts.raw_path.decode().partition("?")
        path = f"{re.sub(r'(/chat)?/completions$', '', path.rstrip('/'))}/{route}"
        self.name = str(parts.copy_with(raw_path=path.encode(), fragment=None))
        self.stop = threading.Event()
        self._url, self._retries = self.name + mark + query, retries
        self._key = _read_key(api_key_env)
        self._secrets = [self._key, *parts.params.values()]
        self._not_before, self._reached = 0.0, False
        local = _is_loopback(parts.host)
        if self._key and parts.scheme == "http" and not local:
            warn(f"The API key goes to {parts.host} unencrypted. Use https, or unset the key.")
        self._http = httpx.Client(
            headers={"Content-Type": "application/json", "User-Agent": "nrmjax"}
            | ({"Authorization": f"Bearer {self._key}"} if self._key else {}),
            timeout=timeout,
            follow_redirects=False,  # which could lead to a host that the user did not name
            trust_env=not local,  # so no proxy stands between two programs of one machine
            verify=ssl.create_default_context(),  # the system's authorities, as companies need
            limits=httpx.Limits(max_connections=None),
        )
        logging.getLogger("httpx").addFilter(self._has_no_secret)

    def close(self) -> None:
        logging.getLogger("httpx").removeFilter(self._has_no_secret)
        self._http.close()

    def _has_no_secret(self, record: logging.LogRecord) -> bool:
        """httpx logs each request's URL, with its query."""
        return f"{self.name}?" not in record.getMessage()

    def redact(self, text: str) -> str:
        """Server text without the key. Placeholder keys such as "A" or "EMPTY" are no secret."""
        for secret in self._secrets:
            if len(secret) > 5:
                text = text.replace(secret, "[hidden]")
        return text

    def retrying(self, call: Callable[[], T], fault: type[Exception], tries: int) -> T:
        """Call again after `fault`, with pauses that double."""
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(fault),
            stop=tenacity.stop_after_attempt(tries),
            wait=tenacity.wait_exponential(FIRST_BACKOFF, MAX_BACKOFF)
            + tenacity.wait_random(0, FIRST_BACKOFF),
            sleep=tenacity.sleep_using_event(self.stop),
            reraise=True,
        )(call)

    def post(self, body: dict[str, Any]) -> dict[str, Any]:
        """The reply as JSON. A wait that one thread is told to make holds for all of them."""
        tries = self._retries + 1
        try:
            return self.retrying(lambda: self._try(body), _PassingError, tries)
        except _PassingError as problem:
            raise ExhaustedError(f"{self.name} failed {tries} times ({problem}).") from None

    def _try(self, body: dict[str, Any]) -> dict[str, Any]:
        while (pause := self._not_before - time.monotonic()) > 0 and not self.stop.is_set():
            self.stop.wait(pause)
        if self.stop.is_set():
            raise KeyboardInterrupt
        try:
            with self._http.stream("POST", self._url, content=json.dumps(body)) as response:
                self._reached = True
                raw = next(response.iter_bytes(MAX_REPLY_BYTES), b"")
        except httpx.HTTPError as error:
            problem = self.redact(str(error))
            if self._reached or not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                raise _PassingError(problem) from None
            raise InputError(
                f"{self.name}: cannot connect ({problem}). Check the URL, and that the server is "
                "running."
            ) from None
        status, fault = response.status_code, _fault(reply := _parse(raw))
        if status < 300 and fault is None:
            return reply
        inner, error = fault or (status, None)
        words = self._excerpt(_message(error) if error else raw.decode(errors="replace"))
        problem = f"HTTP {status}: {words}"
        if status < 300:
            status, problem = inner, f"the reply is not a completion: {words}"
        wait = retry_after(response.headers, raw)
        if wait is None and (status == 402 or b"insufficient_quota" in raw):
            raise ConnectionError(f"{self.name}: the quota is spent ({problem}). Add credit.")
        self._raise_unless_passing(status, response.headers.get("x-should-retry"), problem)
        if wait and wait > MAX_WAIT:
            raise ConnectionError(f"{self.name} asks for a wait of {wait:,.0f} s ({problem}).")
        self._not_before = max(self._not_before, time.monotonic() + (wait or 0))
        raise _PassingError(problem)

    def _excerpt(self, text: str) -> str:
        """Servers echo the ends of a key, so words that hold either are hidden too."""
        ends = (self._key[:6], self._key[-4:]) if len(self._key) > 11 else ()
        words = self.redact(text).split()
        return " ".join("[hidden]" if any(e in w for e in ends) else w for w in words)[:400]

    def _raise_unless_passing(self, status: int, advice: str | None, problem: str) -> None:
        passing = status in (402, 408, 409, 429) or status >= 500
        if advice == "true" or (passing and advice != "false"):
            return
        if status in (400, 403, 413, 422, 451):
            raise RejectedError(problem, status)
        if status == 401:  # its message is about the key, and may quote it in any form
            raise InputError(f"{self.name}: access refused (HTTP 401). {KEY_ADVICE}")
        if status < 400:
            raise InputError(
                f"{self.name} redirects (HTTP {status}), which is not followed. Give the final URL."
            )
        if status in (404, 405):
            raise InputError(
                f"{self.name}: {problem}. Check the model's name and the URL, which usually ends "
                "in /v1."
            )
        raise ExhaustedError(f"{self.name}: {problem}.")
