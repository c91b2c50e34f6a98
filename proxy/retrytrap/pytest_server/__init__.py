"""Searches the jobs of an app's own tests, from outside the app's environment.

    command.py    `retrytrap pytest`: starts the app's pytest, with our plugin and the kernel's guard
    __main__.py   the same service for a plain pytest, which starts it if retrytrap is installed beside it
    process.py    one pytest process, with its listeners and the twin that its tests share
    searches.py   answers a test's request for a search, with a report
    workload.py   runs the test once for each trial, and has its job called
    markers.py    the arguments of the markers

pytest_plugin/link.py is the other end of the socket, and lists the messages.
"""
