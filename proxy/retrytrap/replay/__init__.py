"""Answers requests from a recording.

Requests are matched by what they mean (matching.py), and not by their bytes or their order. A write is answered once,
unless its key would have it answered again (writes.py). A read may repeat, for as long as the writes made so far leave
it true (reads.py). A model's request may match as a conversation (conversations.py). Anything else is a miss
(misses.py). index.py only makes this fast.
"""

from retrytrap.replay.matching import ReplaySettings
from retrytrap.replay.replayer import Played, Replayer

__all__ = ["Played", "ReplaySettings", "Replayer"]
