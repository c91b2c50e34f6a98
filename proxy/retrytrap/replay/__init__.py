"""Answers requests from a recording.

Requests are matched by what they mean (matching.py), and not by their bytes or their order. A write is answered once,
unless its key would have it answered again (writes.py). A read may repeat, for as long as the writes made so far leave
it true (reads.py). A request with no exact match may still differ from a recorded one only by redaction
(redacted_matching.py), or hold the same conversation with a model (conversations.py). Anything else is a miss
(misses.py). index.py finds the recorded requests without holding them in memory.

A *position* is the index of an exchange in the recording, which is its `seq` less one. A *fingerprint* is a hash that
is equal for requests that match.
"""

from retrytrap.replay.matching import ReplaySettings
from retrytrap.replay.replayer import Played, Replayer

__all__ = ["Played", "ReplaySettings", "Replayer"]
