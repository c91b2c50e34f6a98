import shutil

import pytest

from tests.released.stored import V1


@pytest.fixture(autouse=True)
def _among_copies_of_the_files(here):
    shutil.copytree(V1, here, dirs_exist_ok=True)
