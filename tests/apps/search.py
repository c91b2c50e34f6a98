"""Searches the jobs of the public apps in docs/public-apps.md: `search.py FOLDER [APP...]`.

An app that pip can install gets a venv in the folder, and a copy of its tests. The others are searched in a checkout
that you have set up, and that the variable with the app's name points to.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
SEARCH = [sys.executable, "-m", "retrytrap", "pytest", "--"]
# Where the tests go in such a checkout, so that its fixtures reach them, and its options for pytest.
CHECKOUTS = {"saleor": ("saleor/payment", ["-n0", "--reuse-db"]), "polar": ("tests", [])}


def search_package(app, folder):
    venv, tests = folder / app / "venv", folder / app / "tests"
    if not venv.exists():
        version = (HERE / app / ".python-version").read_text().strip()
        subprocess.run([f"python{version}", "-m", "venv", venv], check=True)
    subprocess.run(
        [venv / "bin/pip", "install", "--quiet", "-r", HERE / app / "requirements.txt"], check=True
    )
    shutil.copytree(HERE / app, tests, dirs_exist_ok=True)
    return subprocess.run([*SEARCH, venv / "bin/pytest"], cwd=tests).returncode


def search_checkout(app):
    if not (checkout := os.environ.get(app.upper())):
        print(f"{app} is left out. Set {app.upper()} to its checkout, as docs/public-apps.md describes.")
        return 0
    place, options = CHECKOUTS[app]
    copy = Path(shutil.copy(HERE / app / "test_jobs.py", Path(checkout, place, "test_retrytrap_jobs.py")))
    try:
        return subprocess.run(
            [*SEARCH, ".venv/bin/pytest", *options, copy.resolve()], cwd=checkout
        ).returncode
    finally:
        copy.unlink()


def main(folder, *apps):
    apps = apps or sorted(each.parent.name for each in HERE.glob("*/test_jobs.py"))
    statuses = [
        search_checkout(app) if app in CHECKOUTS else search_package(app, Path(folder).resolve())
        for app in apps
    ]
    # Status 1 is expected, since some of these jobs do move money twice.
    return max(status > 1 for status in statuses)


sys.exit(main(*sys.argv[1:]))
