"""Each flawed job is safe only if code runs, or memory lasts, after its process has been killed."""

import app
import pytest

pytestmark = pytest.mark.retrytrap_explore(only=["crash"])


def test_sound_claim(db, charge, trial):
    trial.call(app.claim_first, db, charge)


def test_sound_pool(charge, trial):
    trial.call(app.pooled, charge)


@pytest.mark.parametrize(
    "job",
    ["commit_in_except", "commit_in_manager", "commit_in_generator", "swallow_everything", "in_coroutine"],
)
def test_flawed(job, db, charge, trial):
    trial.call(getattr(app, job), db, charge)


@pytest.mark.parametrize("job", ["unflushed", "in_thread"])
def test_flawed_file(job, tmp_path, charge, trial):
    trial.call(getattr(app, job), tmp_path / "claims", charge)


@pytest.mark.parametrize(
    "job", ["remember", "key_of_worker", "key_of_default", "key_of_instance", "key_of_hash"]
)
def test_flawed_memory(job, charge, trial):
    trial.call(getattr(app, job), charge)
