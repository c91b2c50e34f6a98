"""Learns what a workload writes, breaks each write in every way, and hands back the scenarios that it fails.

    search.py       the steps of a search, in order. Begin there
    workload.py     all that a search knows of what it runs
    clean_runs.py   the runs with no fault, which give the baseline and the writes (writes.py)
    plan.py         the trials. scheduler.py runs them side by side, each through runner.py
    bugs.py         groups the failed trials, and saves a reproduction of each group
    gaps.py         what was not tried

A search has no rules of its own for a verdict. The baseline becomes each trial's expectations, and the judge does the
rest.
"""
