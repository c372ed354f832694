"""Posting JSON with retries. The API key goes in one header and appears nowhere else."""

import email.utils
import http.client
import ipaddress
import json
import math
import os
import random
import re
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from email.message import Message
from typing import Any

from nrmjax.errors import InputError, warn

FIRST_BACKOFF = 0.5
MAX_BACKOFF = 30.0
MAX_WAIT = 120.0
MAX_REPLY_BYTES = 20_000_000
DEFAULT_KEY_VARIABLE = "OPENAI_API_KEY"
KEY_ADVICE = f"Put a valid key in {DEFAULT_KEY_VARIABLE}, or name its variable with --api-key-env."
_RETRY_DELAY = re.compile(rb'retryDelay[\\":\s]+(\d+(?:\.\d+)?)s')  # Gemini's, perhaps quoted


class EndpointError(ConnectionError):
    """The endpoint cannot be used for now."""


class ExhaustedError(EndpointError):
    """A request has no tries left. The endpoint may be at fault, or this request."""


class RejectedError(Exception):
    """The endpoint refused the content of one request."""

    def __init__(self, problem: str, status: int) -> None:
        super().__init__(problem)
        self.status = status


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would carry the key to a host that the user did not name."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


def retry_after(headers: Message, body: bytes = b"") -> float | None:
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
        case {"choices": [{"finish_reason": "error"}, *_]}:
            return 502, "the provider failed"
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
            parts = urllib.parse.urlsplit(url.strip())
            host = parts.hostname if parts.port != 0 and re.fullmatch(r"\s*[!-~]+\s*", url) else ""
        except ValueError:
            parts, host = None, ""
        if parts is None or not host or parts.scheme not in ("http", "https"):
            raise InputError("The URL is not valid. It looks like http://localhost:8000/v1.")
        if "@" in parts.netloc:
            raise InputError(f"The URL holds a password. Put it in {DEFAULT_KEY_VARIABLE}.")
        base = re.sub(r"(/chat)?/completions$", "", parts.path.rstrip("/"))
        parts = parts._replace(path=f"{base}/{route}", fragment="")
        self.name = parts._replace(query="").geturl()
        self.stop = threading.Event()
        self._url, self._retries, self._timeout = parts.geturl(), retries, timeout
        self._key = _read_key(api_key_env)
        self._secrets = [self._key, *(value for _, value in urllib.parse.parse_qsl(parts.query))]
        self._not_before = 0.0
        self._reached = False
        local = _is_loopback(host)
        self._opener = urllib.request.build_opener(
            _NoRedirects, urllib.request.ProxyHandler({} if local else None)
        )
        if self._key and parts.scheme == "http" and not local:
            warn(f"The API key goes to {host} unencrypted. Use https, or unset the key.")

    def redact(self, text: str) -> str:
        """Server text without the key. Placeholder keys such as "A" or "EMPTY" are no secret."""
        for secret in self._secrets:
            if len(secret) > 5:
                text = text.replace(secret, "[hidden]")
        return text

    def post(self, body: dict[str, Any]) -> dict[str, Any]:
        """The reply as JSON. A wait that one thread is told to make holds for all of them."""
        attempt = 0
        while True:
            while (pause := self._not_before - time.monotonic()) > 0 and not self.stop.is_set():
                self.stop.wait(pause)
            if self.stop.is_set():
                raise KeyboardInterrupt
            try:
                status, headers, raw = self._send(body)
            except (OSError, http.client.HTTPException, ValueError) as error:
                cause = getattr(error, "reason", None) if isinstance(error, OSError) else None
                problem, wait = self.redact(str(cause or error)), None
                if not self._reached and isinstance(cause, OSError):
                    raise InputError(
                        f"{self.name}: cannot connect ({problem}). Check the URL, and that the "
                        "server is running."
                    ) from None
            else:
                fault = _fault(reply := _parse(raw))
                if status < 300 and fault is None:
                    return reply
                inner, error = fault or (status, None)
                words = self._excerpt(_message(error) if error else raw.decode(errors="replace"))
                problem = f"HTTP {status}: {words}"
                if status < 300:
                    status, problem = inner, f"the reply is not a completion: {words}"
                wait = retry_after(headers, raw)
                if wait is None and (status == 402 or b"insufficient_quota" in raw):
                    raise EndpointError(f"{self.name}: the quota is spent ({problem}). Add credit.")
                self._raise_unless_passing(status, headers.get("x-should-retry"), problem)
            if wait is not None and wait > MAX_WAIT:
                raise EndpointError(f"{self.name} asks for a wait of {wait:,.0f} s ({problem}).")
            if attempt >= self._retries:
                raise ExhaustedError(f"{self.name} failed {attempt + 1} times ({problem}).")
            if wait:
                self._not_before = max(self._not_before, time.monotonic() + wait)
            else:
                self.back_off(attempt)
            attempt += 1

    def back_off(self, attempt: int) -> None:
        longest = min(FIRST_BACKOFF * 2 ** min(attempt, 20), MAX_BACKOFF)
        self.stop.wait(longest * random.SystemRandom().uniform(0.75, 1))

    def _send(self, body: dict[str, Any]) -> tuple[int, Message, bytes]:
        headers = {"Content-Type": "application/json", "User-Agent": "nrmjax"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        request = urllib.request.Request(self._url, json.dumps(body).encode(), headers)
        try:
            response = self._opener.open(request, timeout=self._timeout)
        except urllib.error.HTTPError as error:
            response = error
        self._reached = True
        with response:
            return response.status or 0, response.headers, response.read(MAX_REPLY_BYTES)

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
