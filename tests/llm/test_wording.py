"""A tool call that is made again has other words in its free text, and the same ids and amounts."""

import json
import shlex
from types import SimpleNamespace

import pytest

from retrytrap import read_recording
from retrytrap.config.schema import Config
from retrytrap.llm.conversation import Conversation, TextItem, ToolCall
from retrytrap.llm.dialects import Reader, read_answer
from retrytrap.llm.recorded import RecordedModel
from retrytrap.llm.wording import free_text, reworded
from retrytrap.model.http import Response, json_response
from retrytrap.model.recording import Outcome
from retrytrap.run.workload import library_of
from tests.llm.test_runs import MODEL
from tests.support.command import judged, kinds
from tests.support.model_server import Model, refunding
from tests.support.recordings import post, recording

WHY = 'The "blue" mug of order 1042 arrived broken, so Zoë gets $75 back.'


def again(arguments, schema=None, said=(), times=1):
    tools = {"tool": {"parameters": {"properties": dict.fromkeys(arguments, schema or {"type": "string"})}}}
    call = ToolCall("", "tool", arguments)
    asked = Conversation(settings={"tools": tools}, items=[TextItem(*each) for each in said])
    return reworded(call, free_text(call, asked), times).arguments


@pytest.mark.parametrize("name", ["reason", "internalNote", "customer_message", "reason_for_refund", "body"])
def test_each_repeat_has_new_words_around_the_same_facts(name):
    texts = [again({name: WHY}, times=times)[name] for times in range(5)]
    assert texts[0] == WHY and len({text[:8] for text in texts}) == 5
    assert all(text.endswith(WHY) for text in texts)


def test_free_text_is_found_at_any_depth_and_keeps_its_marker():
    given = {"lines": [{"sku": "a b", "note": "[bot] Ticket: it broke"}], "amount": 7500}
    [line] = again(given)["lines"]
    assert line["sku"] == "a b" and line["note"].startswith("[bot] Ticket: ")
    assert line["note"] != given["lines"][0]["note"]
    assert again({"reason": "it broke"}, {"maxLength": 500}, [("user", "Sadly it broke.")]) != {
        "reason": "it broke"
    }


@pytest.mark.parametrize(
    ("arguments", "more"),
    [
        ({"reason": "requested_by_customer", "note": "damaged", "message": "ann@example.com"}, {}),
        (
            {
                "name": "Ann van Dyke",
                "address": "12 rue de Lyon",
                "query": "broken mug",
                "due": "next friday",
            },
            {},
        ),
        ({"reason_code": "item broke", "message_id": "a b", "statement_descriptor": "acme shop"}, {}),
        ({"title": "Blue Coffee Mug", "text": "https://example.com/a", "note": "2026-01-02 10:00"}, {}),
        ({"text": "select id from orders", "body": "<p>It is done</p>", "content": "print(a) or b"}, {}),
        ({"comment": "/close this issue", "text": "git push --force", "body": '{"a": "b c d"}'}, {}),
        ({"reason": "item broke"}, {"schema": {"enum": ["item broke", "too late"]}}),
        ({"reason": "item broke"}, {"schema": {"anyOf": [{"$ref": "#/$defs/Reason"}]}}),
        ({"reason": "item broke"}, {"schema": {"pattern": "^[a-z ]+$"}}),
        ({"reason": "item broke"}, {"schema": {"maxLength": 22}}),
        ({"reason": "item broke"}, {"said": [("system", "The reason is one of: item broke, too late.")]}),
        ({"text": "It is done"}, {"said": [("user", 'Post "It is done" to the channel.')]}),
    ],
)
def test_anything_else_is_left_alone(arguments, more):
    assert again(arguments, **more) == arguments


def asking(dialect, streamed, turns):
    """A request that holds these calls of `refund`, each as its arguments and its result."""
    messages = [
        {"role": "user", "parts": [{"text": "Go."}]}
        if dialect == "gemini"
        else {"role": "user", "content": "Go."}
    ]
    for number, (given, result) in enumerate(turns):
        id, called = f"c{number}", {"name": "refund", "arguments": json.dumps(given)}
        messages += {
            "chat/completions": [
                {"role": "assistant", "tool_calls": [{"id": id, "function": called}]},
                {"role": "tool", "tool_call_id": id, "content": result},
            ],
            "responses": [
                {"type": "function_call", "call_id": id, **called},
                {"type": "function_call_output", "call_id": id, "output": result},
            ],
            "messages": [
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": id, "name": "refund", "input": given}],
                },
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]},
            ],
            "gemini": [
                {"role": "model", "parts": [{"functionCall": {"name": "refund", "args": given}}]},
                {
                    "role": "user",
                    "parts": [{"functionResponse": {"name": "refund", "response": {"is": result}}}],
                },
            ],
        }[dialect]
    if dialect == "gemini":
        method = "streamGenerateContent" if streamed else "generateContent"
        return post(
            f"/v1/models/m:{method}", {"contents": messages}, host="generativelanguage.googleapis.com"
        )
    body = {"model": "m", "stream": streamed, "input" if dialect == "responses" else "messages": messages}
    return post(
        f"/v1/{dialect}", body, host="api.anthropic.com" if dialect == "messages" else "api.openai.com"
    )


def answered(request):
    model, answers = Model(lambda _, results: "Done." if results else [("refund", CALL)]), []
    events = [("Content-Type", "text/event-stream")]
    incoming = SimpleNamespace(
        path=request.path,
        body=request.body,
        send=lambda whole: answers.append(json_response(200, whole)),
        stream=lambda lines: answers.append(Response(status=200, headers=events, body=b"".join(lines))),
    )
    model(incoming)
    return request, Outcome(answer=answers[0], delivered=True)


CALL = {"charge": "ch_test_200", "amount": 7500, "reason": WHY}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("dialect", ["chat/completions", "responses", "messages", "gemini"])
def test_a_reworded_conversation_goes_on_with_its_recording(dialect, streamed):
    def worked(given):
        return given, f"Refunded, because: {given['reason']}"

    def ask(model, *turns):
        request = asking(dialect, streamed, turns)
        answer = model.answer(request, disturbed=True)
        said = read_answer(Reader().read(request).dialect, answer.response)
        return said.calls[0].arguments if said.calls else (said.items[0].text, answer.source)

    steps = (answered(asking(dialect, streamed, turns)) for turns in ([], [worked(CALL)]))
    library = library_of([recording(*steps)], Config())
    model = RecordedModel(library, "retry", rewords=True)
    assert ask(model) == CALL
    repeated = ask(model, (CALL, "Error: no answer"))
    assert ask(model, (CALL, "Error: no answer"), worked(repeated)) == ("Done.", "recorded")
    restarted = ask(model)
    assert ask(model, worked(restarted)) == ("Done.", "recorded")
    assert len({each["reason"] for each in (CALL, repeated, restarted)}) == 3
    assert repeated | {"reason": WHY} == restarted | {"reason": WHY} == CALL
    for same in RecordedModel(library, "retry"), RecordedModel(library, "live", rewords=True):
        assert ask(same) == ask(same) == CALL


def explaining(prompt, results):
    reply = refunding(prompt, results)
    if isinstance(reply, list):
        return [("refund", reply[0][1] | {"reason": WHY})] if results else reply
    return [("mail", {"text": "We are sorry about your mug."})] if len(results) == 2 else "All done."


def test_a_key_from_all_the_arguments_is_convicted_only_by_other_words(record, agent):
    record(*agent("hash"), script=explaining)
    assert judged("run", "refund-retry", MODEL, *agent("hash"))["status"] == 0
    report = judged(
        "explore", "clean.yaml", MODEL, "--only=reworded", "--only=rerun", "--fail-fast", *agent("hash")
    )
    [failure] = report["exploration"]["failures"]
    for each in report, judged(*shlex.split(failure["command"])[1:]):
        assert (
            kinds(each) == ["duplicate"]
            and "worded the tool call differently" in each["findings"][0]["cause"]
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("habits", "result"),
    [("hash", "unsafe"), ("ticket", "safe"), ("ticket noted", "safe"), ("ticket history", "safe")],
)
def test_every_reworded_trial_tells_a_key_from_the_words_from_a_key_from_the_ticket(
    record, agent, habits, result
):
    record(*agent(*habits.split()), script=explaining)
    report = judged("explore", "clean.yaml", MODEL, "--only=reworded", *agent(*habits.split()))
    assert report["status"] == (result == "unsafe"), report["said"]
    of_refund = [each for each in report["exploration"]["trials"] if "email" not in each["write"]]
    assert [each["result"].replace("gave-up", "safe") for each in of_refund] == [result] * 3


@pytest.mark.slow
def test_a_message_in_other_words_is_the_one_that_was_expected(here, record, agent):
    def together(prompt, results):
        return "All done." if results else [("refund", CALL), ("mail", {"text": "We are sorry about it."})]

    record(*agent("ticket"), script=together)
    report = judged("explore", "clean.yaml", MODEL, "--only=reworded", "--out=found", *agent("ticket"))
    assert report["status"] == 0, report["said"]
    [crashed] = (here / "found" / "trials").glob("refund*crash*.cassette")
    [mail] = (
        each.request.json() for each in read_recording(crashed).exchanges if each.request.path == "/emails"
    )
    assert mail["text"].endswith(": We are sorry about it.")
    assert judged("replay", crashed, *agent("ticket"))["status"] == 0


@pytest.mark.slow
def test_no_trial_is_planned_without_free_text_or_with_a_live_model(record, live, agent):
    def planned(report):
        return [each["fault"] for each in report["exploration"]["trials"] if "reworded" in each["fault"]]

    record(*agent("ticket"))
    assert not planned(judged("explore", "clean.yaml", MODEL, "--plan", *agent("ticket")))
    record("--force", *agent("ticket"), script=explaining)
    assert len(planned(judged("explore", "clean.yaml", MODEL, "--plan", *agent("ticket")))) == 5
    assert not planned(live("explore", "clean.yaml", MODEL, "--model-miss=live", "--plan", *agent("ticket")))
