"""Conversations with a language model.

    conversation.py, dialects/   Four vendors' formats, read as one form and written back.
    varying.py, matching.py      When two conversations are the same, though ids and dates differ.
    answers.py                   A recorded answer, fitted to a new conversation.
    library.py, recorded.py      --model: recordings that answer for the model.
    scripted.py                  What answers once a fault has taken a conversation off its recording.
    tool_calls.py                Which tool call made a request.

Nothing here can reach a network.
"""
