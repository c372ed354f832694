"""When a run was made, and with which of the settings that could change its answers."""

import re
import time
from collections.abc import Mapping
from typing import Any

from nrmjax.data.content import digest

STAMP = re.compile(r"\d{4}-\d\d-\d\d[T _]\d\d[-:_]\d\d[-:_]\d\d(?:\.\d+)?")
_COMPACT_STAMP = re.compile(r"\d{8}_\d{4,6}")

# A list of the settings that matter would always be short of one, so these are those that do not.
_HARMLESS = re.compile(
    r"""(?x)
    (max_)?batch(_sizes?)? | max_num_(seqs|batched_tokens) | continuous_batching  # throughput
    | .*(concurren|connections|workers|threads|retr(y|ies)|timeout).* | is_async | stream
    | devices?(_map)? | gpus | .*parallel(_size|ize)? | [td]p_(size|plan)  # placement
    | .*(memory|mem_fraction|mem_usage|offload).* | swap_space | distributed_executor_backend
    | enforce_eager | compile | max_lora_rank
    | (use_|logits_|response_)?cache(_dir|_prompt|_folder)? | download_dir | local_files_only
    | enable_prefix_caching | (output|log)_(dir|path) | verbose | disable_log_.* | metadata
    | (.*_)?seed | n | num_choices | (top_|prompt_)?log_?probs  # more samples of the same LLM
    | trust_remote_code | verify_certificate | ca_cert_path
    """
)
_PRIVATE = re.compile(
    r"(?i)(hf_|(use_)?auth_|access_|api_)?token|.*(api_?key|secret|password|header).*"
)
_UNSET = ("", "None", "auto", "main", "[]")
_OFF_UNLESS_SET = ("load_in_", "autogptq", "gptqmodel", "truncat")
_CREDENTIALS = re.compile(r"(?<=://)[^/@]*@|\?.*")
_LONGEST = 60


def time_in(text: str) -> str:
    """The digits of a timestamp, which sort alike whatever the separators."""
    found = STAMP.search(text) or _COMPACT_STAMP.search(text)
    return re.sub(r"\D", "", found[0]) if found else ""


def time_of(seconds: Any) -> str:
    """The same for seconds since 1970."""
    known = re.fullmatch(r"\d{1,10}(\.\d+)?", str(seconds))
    return time.strftime("%Y%m%d%H%M%S", time.gmtime(float(seconds))) if known else ""


def versioned(model: Any, revision: Any) -> str:
    """An LLM's name, with its revision unless that is the default."""
    return f"{model}@{revision}" if revision and revision != "main" else str(model)


def arguments(given: Any) -> dict[str, Any]:
    """Settings that a harness logs as a mapping, or as its command line's `a=1,b=2`."""
    if isinstance(given, dict):
        return given
    pairs = (part.partition("=") for part in str(given or "").split(","))
    return {name.strip(): value.strip() for name, _, value in pairs if value}


def public(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings without any that may be secret."""
    shown = {name: value for name, value in given.items() if not _PRIVATE.fullmatch(str(name))}
    return {name: public(v) if isinstance(v, dict) else v for name, v in shown.items()}


def settings(given: Mapping[str, Any] | None, *named: str) -> dict[str, str]:
    """Those that could change an answer, flat and fit to show, less the ones `named`."""
    found: dict[str, str] = {}
    for name, value in public(given or {}).items():
        if name in named or _HARMLESS.fullmatch(str(name).lower()):
            continue
        if isinstance(value, dict):
            found |= {f"{name}.{inner}": text for inner, text in settings(value).items()}
            continue
        text = re.sub(r"\A(-?\d+)\.0\Z", r"\1", str(value).removeprefix("torch."))
        text = text.capitalize() if text in ("true", "false") else text
        if text in _UNSET or (text == "False" and name.startswith(_OFF_UNLESS_SET)):
            continue
        text = _CREDENTIALS.sub("", text) if text.startswith("http") else text
        found[name] = text if len(text) <= _LONGEST and text.isprintable() else digest([text])[:8]
    return found


def seeds(*groups: Mapping[str, Any] | None) -> str | None:
    """The seeds among a run's settings, as text."""
    given = {str(name): value for group in groups for name, value in (group or {}).items()}
    names = sorted(n for n in given if re.fullmatch(r"(.*_)?seed", n) and given[n] is not None)
    return ",".join(f"{name}={given[name]}" for name in names) or None


def fingerprint(*templates: Any) -> str:
    """What tells one wording of a prompt from another. A function's address is no part of it."""
    return digest(re.sub(r" at 0x\w+", "", str(text)) for text in templates if text)[:8]


def measured(**facts: Any) -> dict[str, dict[str, str]]:
    """What a tool found out about the weights, for `Run.identity`. Unknown facts split nothing."""
    return {name: settings({name: value}) for name, value in facts.items() if value}
