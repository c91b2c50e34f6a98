import asyncio
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from retrytrap.model.http import Response
from retrytrap.pipeline.interfaces import Answer
from retrytrap.pipeline.safety import Answers, SentOnce
from retrytrap.providers import Providers
from tests.support.recordings import get

READS = st.lists(st.sampled_from(["/orders/1", "/orders/2", "/status", "/status?full=1"]), min_size=1)


@given(READS, st.data())
def test_later_runs_send_nothing_and_get_the_first_runs_answers_in_order(first, data):
    later = data.draw(st.lists(st.lists(st.sampled_from(first)), max_size=3))
    answers, served = Answers(), Counter()

    async def world(request):
        served[request.target] += 1
        return Answer(Response(status=200, body=f"{request.target} {served[request.target]}".encode()))

    async def run(reads):
        once, asked = SentOnce(answers, lambda: 1, lambda: False, has_copies=False), Counter()
        for target in reads:
            request, asked[target] = get(target, "shop.example"), asked[target] + 1
            answer = await once.forward(request, Providers().describe(request), world)
            assert answer.response.body.decode() == f"{target} {min(asked[target], first.count(target))}"

    for reads in (first, *later):
        asyncio.run(run(reads))
    assert served == Counter(first)
