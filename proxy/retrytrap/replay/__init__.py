"""Answers requests from a recording."""

from retrytrap.replay.settings import ReplaySettings
from retrytrap.replay.tape import Played, Tape

__all__ = ["Played", "ReplaySettings", "Tape"]
