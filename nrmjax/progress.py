"""A progress bar on standard error."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from importlib.util import find_spec

from nrmjax.files.stopping import cleanup

Tick = Callable[[str, int | None, int | None], None]


def silent(label: str, done: int | None = None, total: int | None = None) -> None:
    """A `Tick` that shows nothing."""


@contextlib.contextmanager
def progress_bar(show: bool | None = None) -> Iterator[Tick]:
    """Yield `tick(label, done, total)`. By default the bar shows in terminals and notebooks."""
    if show is None:
        # In a notebook Rich draws with ipywidgets, and without it only warns.
        show = sys.stderr.isatty() or bool("ipykernel" in sys.modules and find_spec("ipywidgets"))
    if not show:
        yield silent
        return
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    with cleanup(bar.stop):  # which shows the cursor again
        bar.start()
        task = bar.add_task("", total=None)

        def tick(label: str, done: int | None = None, total: int | None = None) -> None:
            bar.update(task, description=label, completed=done, total=total)

        yield tick
