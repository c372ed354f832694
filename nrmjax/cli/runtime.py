"""Process-wide settings, which only the command line makes: signals, memory and JAX's cache."""

import contextlib
import ctypes
import os
import re
import signal
import socket
import threading
from collections.abc import Iterator
from pathlib import Path

from nrmjax.cli.console import note
from nrmjax.errors import some
from nrmjax.files.stopping import run_cleanups
from nrmjax.files.writing import Ledger

CACHE_FAULT = r"Error (?:reading|writing) persistent compilation cache entry for '([\w.-]+)'"
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SECONDS_TO_STOP = 5


def interrupted(book: Ledger) -> str:
    if written := dict.fromkeys(path.name for path in book.written):
        return f"interrupted after writing {some(written)}; other files are untouched"
    return "interrupted; earlier results are untouched"


@contextlib.contextmanager
def stopping_on_signals(book: Ledger) -> Iterator[None]:
    """From now on, let Ctrl-C and SIGTERM end the process with status 1.

    An exception would not do. Python raises it only in the main thread, after a call into XLA
    has returned, and drops it if that thread is in a callback of the garbage collector, as it
    often is while JAX loads. So a thread waits for the signal, tidies up and exits.
    """
    ours, pythons = socket.socketpair()
    pythons.setblocking(False)
    received = []

    def watch() -> None:
        with ours, pythons:
            while ours.recv(1)[0] not in _SIGNALS:
                pass
            threading.Timer(_SECONDS_TO_STOP, os._exit, [1]).start()
            book.close()
            with contextlib.suppress(OSError):
                note(interrupted(book))
            run_cleanups()
            os._exit(1)

    signal.set_wakeup_fd(pythons.fileno())
    for number in _SIGNALS:
        signal.signal(number, lambda number, _: received.append(number))
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        if received:
            watcher.join()


def start_jax() -> None:
    """Keep compiled code between runs, unless JAX has been told where to, or not to."""
    import jax
    import platformdirs

    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with contextlib.suppress(OSError, RuntimeError):  # no home, or a read-only one
        folder = platformdirs.user_cache_path("nrmjax", appauthor=False)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def release_memory() -> None:
    """glibc keeps what one thread has freed, and other threads' needs would come on top of it."""
    with contextlib.suppress(AttributeError, OSError):  # another C library
        ctypes.CDLL("libc.so.6").malloc_trim(0)


def heal_cache(warning: str) -> bool:
    """If JAX warns of a damaged entry, remove it: JAX compiles again, but overwrites nothing.

    The warning names only the function, so its other entries go too. Returns whether that worked.
    """
    if not (found := re.match(CACHE_FAULT, warning)):
        return False
    import jax

    try:
        for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{found[1]}-*"):
            entry.unlink(missing_ok=True)
    except OSError:
        return False
    return True
