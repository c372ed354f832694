"""Run the examples of the README and the guides, each page in an empty folder.

python -m tests.manual [PAGE ...]

A page's Python blocks share their names, and its `nrmjax` commands run between them. A text block
that follows one must be found in what was printed, but for the last digit of its numbers.
A block that needs an LLM or another tool's logs is left out.
"""

import contextlib
import io
import re
import shlex
import sys
import tempfile
import traceback
from pathlib import Path

from nrmjax.cli.main import main

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
NUMBER = re.compile(r"[-+]?\d+\.\d+")
NEEDS_MORE = re.compile(r"collect[ (]|--ask |logs/")
VERDICTS = (0, 3, 4, 5)


def examples(page):
    """The Python blocks of a page, whose path is absolute or from the repository's root."""
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def run_block(language, code, names):
    """What the block prints."""
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        if language == "python":
            exec(code, names)
        for name, text in re.findall(r"^cat > (\S+) <<'END'\n(.*?)^END", code, re.M | re.S):
            Path(name).write_text(text, "utf-8")
        for command in re.findall(r"^nrmjax (.*)", code.replace("\\\n", ""), re.M):
            expected = (2,) if command.endswith("# refused") else VERDICTS
            assert main(shlex.split(command, comments=True)) in expected, printed.getvalue()
    return printed.getvalue()


def is_shown(text, printed):
    """Each line of the text is in the output, however that is wrapped."""
    printed = " ".join(printed.split())
    for line in text.splitlines():
        line = " ".join(line.split())
        pattern = f"({NUMBER.pattern})".join(map(re.escape, NUMBER.split(line)))
        shown = [(float(x), 1.5 * 10 ** -len(x.partition(".")[2])) for x in NUMBER.findall(line)]
        if line != "…" and not any(
            all(abs(float(x) - y) < slack for x, (y, slack) in zip(m.groups(), shown, strict=True))
            for m in re.finditer(pattern, printed)
        ):
            return False
    return True


def faults(page):
    """Run a page in the current folder."""
    names, printed = {}, None
    for language, code in BLOCK.findall((ROOT / page).read_text("utf-8")):
        if language == "text" and printed is not None:
            if not is_shown(code, printed):
                yield f"The page shows:\n{code}\nThe example printed:\n{printed}"
        elif language not in ("python", "sh") or NEEDS_MORE.search(code):
            printed = None
        else:
            try:
                printed = run_block(language, code, names)
            except Exception:
                yield f"{code}\n{traceback.format_exc(-1)}"
                printed = None


if __name__ == "__main__":
    pages = [Path(x).resolve() for x in sys.argv[1:]]
    guides = [x for x in sorted(ROOT.glob("docs/*.md")) if x.name != "api.md"]
    failed = False
    for page in pages or [ROOT / "README.md", *guides]:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            found = list(faults(page))
        print(f"{page.name}: {len(found)} faults", *found, sep="\n", flush=True)
        failed |= bool(found)
    sys.exit(failed)
