"""Progress on standard error: a bar in a terminal or a notebook, plain lines in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LOG_INTERVAL = 30.0
_SILENCE = 1.0  # seconds. A job that is over by then shows nothing.


def size_text(size: float) -> str:
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= 0.9995 * factor:
            return f"{size / factor:.3g} {unit}"
    return f"{size / 1e3:.3g} kB"


class Progress:
    """Numbers the passes of one job, and shows each as it runs."""

    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self.passes = 0
        self._silent_until = time.monotonic() + _SILENCE
        self._lock = threading.Lock()
        self._held: list[str] = []
        self._timer: threading.Timer | None = None

    def say(self, line: str) -> None:
        if self.quiet:
            return
        with self._lock:
            self._held.append(line)
        if not (delay := self._silence_left()):
            self._print_held()
        elif self._timer is None:
            self._timer = threading.Timer(delay, self._print_held)
            self._timer.daemon = True
            self._timer.start()

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _silence_left(self) -> float:
        return max(self._silent_until - time.monotonic(), 0)

    def _print_held(self) -> None:
        with self._lock:
            while self._held:
                print(self._held.pop(0), file=sys.stderr, flush=True)

    @contextmanager
    def of_pass(self, title: str, size: float) -> Iterator[Callable[[float], None]]:
        """Yield a function that takes the bytes just finished. Size 0 is not a pass over data."""
        if not size:
            yield lambda _: None
            return
        self.passes += 1
        watched = not self.quiet and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        show = self._bar if watched else self._lines
        with show(f"pass {self.passes}: {title}", size) as advance:
            yield advance

    @contextmanager
    def _lines(self, title: str, size: float) -> Iterator[Callable[[float], None]]:
        start = last_line = time.monotonic()
        done = 0.0

        def advance(amount: float) -> None:
            nonlocal done, last_line
            done += amount
            if (now := time.monotonic()) - last_line > _LOG_INTERVAL:
                self.say(f"{title}: {done / size:.0%}, {size_text(done / (now - start))}/s")
                last_line = now

        yield advance
        seconds = max(time.monotonic() - start, 1e-6)
        self.say(f"{title}: {size_text(size)} in {seconds:.1f} s, {size_text(size / seconds)}/s")

    @contextmanager
    def _bar(self, title: str, size: float) -> Iterator[Callable[[float], None]]:
        from tqdm import tqdm

        units = {"unit": "B", "unit_scale": True}
        with tqdm(
            desc=title, total=int(size), leave=False, delay=self._silence_left(), **units
        ) as bar:
            yield lambda amount: bar.update(int(amount))
