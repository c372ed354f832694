"""Every reply, written as it arrives, so that a killed run resumes without paying twice.

The file is JSON Lines: a header with the format's version and the run's settings, then one reply
per line under the hash of its prompt.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from nrmjax.collectors.answers import Answer
from nrmjax.collectors.prompts import Prompt
from nrmjax.errors import InputError, warn
from nrmjax.files.stopping import cleanup
from nrmjax.files.writing import PathLike, locked, naming

FORMAT = "nrmjax-collect-journal"
FORMAT_VERSION = 1
_START_AFRESH = "Choose another output, or delete the journal to start afresh."


def journal_path(output: PathLike) -> Path:
    return Path(f"{os.fspath(output)}.journal")


def _digest(prompt: Prompt) -> str:
    text = f"{prompt.n_options}\n{prompt.text}".encode("utf-8", "surrogatepass")
    return hashlib.sha256(text).hexdigest()[:32] + "+" * prompt.repeat


class Journal:
    """Answers by prompt. Without a file they are kept in memory only."""

    def __init__(self, settings: dict[str, Any], file: IO[bytes] | None = None) -> None:
        self._settings = json.loads(json.dumps(settings))
        self._file = file
        self._answers: dict[str, Answer] = {}
        if file is not None:
            self._load(file)

    def __len__(self) -> int:
        return len(self._answers)

    def get(self, prompt: Prompt) -> Answer | None:
        return self._answers.get(_digest(prompt))

    def add(self, prompt: Prompt, answer: Answer) -> None:
        self._answers[_digest(prompt)] = answer
        if self._file is None:
            return
        known = {k: v for k, v in vars(answer).items() if v is not None and v is not False}
        lines: list[dict[str, Any]] = [{"prompt": _digest(prompt), **known}]
        if self._file.tell() == 0:
            lines.insert(0, {"format": FORMAT, "version": FORMAT_VERSION, **self._settings})
        self._file.write("".join(json.dumps(line) + "\n" for line in lines).encode())
        self._file.flush()

    def _load(self, file: IO[bytes]) -> None:
        file.seek(0)
        content = file.read()
        *lines, torn = content.split(b"\n")
        opening = json.dumps({"format": FORMAT}).encode()[:-1]
        if not opening.startswith(content[: len(opening)]):
            raise InputError(f"{file.name}: this is not a journal of `collect`. {_START_AFRESH}")
        for number, line in enumerate(lines, 1):
            try:
                entry = json.loads(line)
                if number == 1:
                    self._check_header(entry, file.name)
                else:
                    digest = entry.pop("prompt")
                    self._answers[digest] = Answer(**entry)
            except InputError:
                raise
            except (ValueError, TypeError, KeyError, AttributeError):
                raise InputError(
                    f"{file.name}, line {number}: damaged. Delete that line, or the whole journal."
                ) from None
        file.truncate(len(content) - len(torn))
        file.seek(0, os.SEEK_END)

    def _check_header(self, header: dict[str, Any], name: str) -> None:
        if header["version"] > FORMAT_VERSION:
            raise InputError(
                f"{name}: its format version is {header['version']}, newer than this release "
                f"reads (up to {FORMAT_VERSION}). Upgrade nrmjax."
            )
        for setting, now in self._settings.items():
            if (then := header.get(setting)) != now and setting != "url":
                raise InputError(
                    f"{name}: it holds answers given with {setting} = {then!r}, and this run has "
                    f"{now!r}. Use the same settings to resume. {_START_AFRESH}"
                )
        if header.get("url") != self._settings.get("url"):
            warn(
                f"{name} holds answers from {header.get('url')}. They are kept, on the "
                "understanding that the same LLM has moved. If not, delete the journal."
            )


@contextlib.contextmanager
def open_journal(output: PathLike | None, settings: dict[str, Any]) -> Iterator[Journal]:
    """The journal beside `output`, held against a second run."""
    if output is None:
        yield Journal(settings)
        return
    path = journal_path(output)

    def remove_if_empty() -> None:
        with contextlib.suppress(OSError):
            if not path.stat().st_size:
                path.unlink()

    with naming(path), contextlib.ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if stack.enter_context(locked(Path(f"{path}.lock"))) is False:
                raise InputError(
                    f"{path}: another run is writing to it. Wait for that, or choose another "
                    "output."
                )
            stack.enter_context(cleanup(remove_if_empty))
            file = stack.enter_context(path.open("ab+"))
        except OSError as error:
            raise InputError(
                f"{path}: cannot write here ({error.strerror}). Choose another place."
            ) from None
        stack.callback(os.fsync, file.fileno())
        yield Journal(settings, file)
