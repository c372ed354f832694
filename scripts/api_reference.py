"""Write docs/api.md from the docstrings of the public names: python scripts/api_reference.py"""

import dataclasses
import inspect
import re
import textwrap
from pathlib import Path
from typing import Any

import nrmjax

PAGE = Path(__file__).resolve().parents[1] / "docs" / "api.md"
INTRODUCTION = """\
# API reference

This page and the guides hold the whole public Python interface. Modules inside the package, and
members that no page names, are private. For the commands, see `nrmjax COMMAND --help`.
`python scripts/api_reference.py` builds the page from the docstrings.
"""
# Members that other modules of the package use.
_INTERNAL = {
    "rescaled",
    "tabled_difficulty",
    "calibration",
    "choose",
    "traits",
    "prediction_blocks",
    "observation_rule",
    "standings",
    "expected_correct",
    "kinship",
    "about",
    "stretched",
    "unconstrained",
    "with_unconstrained",
}
_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises):\n((?:    .*\n?|\n(?=    ))+)", re.M)


def prose(thing: Any) -> str:
    """A docstring as Markdown, with its sections as lists."""

    def section(match: re.Match[str]) -> str:
        body = re.sub(r"\n +", " ", textwrap.dedent(match[2]))
        if match[1] in ("Args", "Attributes"):
            return re.sub(r"^([\w*, ]+): ", r"- `\1`: ", body, flags=re.M)
        if match[1] == "Raises":
            return re.sub(r"^(\w+): ", r"- Raises `\1`: ", body, flags=re.M)
        return f"Returns: {body}"

    return _SECTION.sub(section, inspect.getdoc(thing) or "").strip()


def call(name: str, function: Any) -> str:
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    bare = [p.replace(annotation=p.empty) for p in given]
    return f"{name}{inspect.Signature(bare)}"


def members(cls: type) -> list[str]:
    lines = []
    private = inspect.getsource(cls).partition("# What follows serves the rest")[2]
    for name, value in vars(cls).items():
        if name.startswith("_") or name in _INTERNAL or f"def {name}(" in private:
            continue
        if not (inspect.isroutine(value) or isinstance(value, property)):
            continue
        member = getattr(cls, name)
        member = getattr(member, "func", member)
        if getattr(value, "__func__", value).__doc__:
            shown = call(name, member) if inspect.isroutine(value) and callable(value) else name
            if isinstance(value, classmethod):
                shown = call(name, member)
            lines.append(f"#### `{cls.__name__}.{shown}`\n\n{prose(member)}")
    return lines


def entry(name: str, thing: Any) -> list[str]:
    if not inspect.isclass(thing):
        code = textwrap.fill(
            call(f"nrmjax.{name}", thing), 96, subsequent_indent="    ", break_on_hyphens=False
        )
        return [f"## {name}", f"```\n{code}\n```", prose(thing)]
    lines = [f"## {name}", prose(thing), *members(thing)]
    if thing is nrmjax.Prior:
        defaults = ", ".join(f"`{f.name}={f.default}`" for f in dataclasses.fields(thing))
        lines.append(f"Defaults: {defaults}.")
    return lines


def page() -> str:
    things = {name: getattr(nrmjax, name) for name in nrmjax.__all__}
    public = list(things)
    for thing in list(things.values()):  # the classes of results, which users need not import
        result = getattr(thing, "__annotations__", {}).get("return")
        if inspect.isclass(result) and result.__module__.startswith("nrmjax"):
            things.setdefault(result.__name__, result)
    names = sorted(things, key=lambda name: (name.lower(), name[0].islower()))
    index = textwrap.fill(", ".join(f"`{name}`" for name in sorted(public, key=str.lower)), 100)
    parts = [part for name in names for part in entry(name, things[name])]
    return "\n\n".join([f"{INTRODUCTION}\n{index}", *parts]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
