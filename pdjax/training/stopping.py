"""The conditions that end a run early: signals and a time limit."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

import jax
from jax.experimental import multihost_utils

# The first steps include compilation, so they do not count towards the measured speed.
_UNTIMED_STEP_COUNT = 20
_PLANNING_INTERVAL = 20
_SIGNAL_EXCHANGE_INTERVAL = 50


class TrainingInterrupted(KeyboardInterrupt):
    """A signal ended the run, after a checkpoint was saved."""

    def __init__(self, step: int, signal_number: int) -> None:
        super().__init__(f"saved step {step}; the same command resumes from there")
        self.signal_number = signal_number


@contextlib.contextmanager
def record_signals() -> Iterator[list[int]]:
    """Collects SIGINT and SIGTERM in a list, so that the loop can stop between steps."""
    received: list[int] = []
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM) * is_main_thread
    }
    try:
        yield received
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def compute_max_over_hosts(value: int) -> int:
    """Returns the largest `value` of any process. It is also a barrier."""
    return int(multihost_utils.process_allgather(value).max()) if jax.process_count() > 1 else value


def agree_on_signal(received: list[int], step: int) -> int:
    """Returns the signal on which all processes stop after `step`, or 0.

    An all-gather empties the queue of steps, so several processes exchange signals only rarely.
    """
    if jax.process_count() > 1 and step % _SIGNAL_EXCHANGE_INTERVAL:
        return 0
    return compute_max_over_hosts(max(received, default=0))


class StepPlanner:
    """Shortens a run, with its learning rate schedule, so that it ends within a time limit."""

    def __init__(self, max_step_count: int, minutes: float | None) -> None:
        self.step_count = self._max_step_count = max_step_count
        self._deadline = None if minutes is None else time.monotonic() + 60 * minutes
        self._call_count, self._start_time = 0, 0.0

    def update_step_count(self, step: int) -> None:
        """Extrapolates the speed so far to the deadline. Call it once before each step."""
        self._call_count += 1
        timed_count, now = self._call_count - _UNTIMED_STEP_COUNT, time.monotonic()
        if timed_count == 0:
            self._start_time = now
        elif self._deadline and timed_count > 0 and timed_count % _PLANNING_INTERVAL == 0:
            remaining = int(max(self._deadline - now, 0) * timed_count / (now - self._start_time))
            self.step_count = compute_max_over_hosts(min(step + remaining, self._max_step_count))
