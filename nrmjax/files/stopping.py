"""What must be tidied when the command line ends its process without unwinding it."""

import contextlib
from collections.abc import Callable, Iterator

_actions: dict[object, Callable[[], object]] = {}


@contextlib.contextmanager
def cleanup(action: Callable[[], object]) -> Iterator[None]:
    """A `finally` that a signal runs too. `action` may run twice, and on another thread."""
    _actions[token := object()] = action
    try:
        yield
    finally:
        try:
            action()
        finally:
            del _actions[token]


def run_cleanups() -> None:
    """Run the action of every open block, innermost first."""
    for action in reversed(list(_actions.values())):
        with contextlib.suppress(Exception):
            action()
