"""python -m tests.search.generated START STOP: a line for each program from START up to, but not, STOP."""

import argparse

from tests.search.generated.choices import sample
from tests.search.generated.runner import explore

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("start", type=int)
parser.add_argument("stop", type=int)
span = parser.parse_args()

for index, choices in list(enumerate(sample(span.stop)))[span.start :]:
    print(index, explore(choices), flush=True)
