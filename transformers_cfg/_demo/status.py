"""The line that says what has become of a run, as HTML."""

from .markup import box

READY = box("Ready.", "note")
DONE = box("Done.", "good")
STOPPING = box("Stopping after the model's current step.", "going")
STOPPED = box("Stopped.", "warning")
FAILED = box("Failed.", "bad")
BUSY = box("Too many runs are queued. Try again later.", "bad")
OUT_OF_DATE = box(
    "Out of date: the grammar, the prompt or a setting has changed since this run began. "
    "Press Generate to replace it.",
    "warning",
)


def running(stage: str) -> str:
    return box(f"Running: {stage}.", "going")


def queued(ahead: int) -> str:
    return box(f"Queued behind {ahead} {'run' if ahead == 1 else 'runs'}.", "going")
