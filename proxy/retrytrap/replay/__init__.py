"""Answers requests from a recording."""

from retrytrap.replay.replayer import Played, Replayer
from retrytrap.replay.settings import ReplaySettings

__all__ = ["Played", "ReplaySettings", "Replayer"]
