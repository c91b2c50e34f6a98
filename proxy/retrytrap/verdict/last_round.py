"""The last round of a run."""

from retrytrap.model.recording import Exchange, Note, Recording


def last_round(recording: Recording) -> tuple[list[Note], list[Exchange]]:
    """Its exits and exchanges. Copies start together, so it began after the last exit that a launch follows."""
    launched = max((note.at for note in recording.notes if note.kind == "launch"), default=0)
    exits = [note for note in recording.notes if note.kind == "exit"]
    began = max((note.at for note in exits if note.at < launched), default=0)
    return (
        [note for note in exits if note.at > began],
        [exchange for exchange in recording.exchanges if exchange.started > began],
    )
