import email.policy
from email.message import EmailMessage

from hypothesis import given
from hypothesis import strategies as st

from retrytrap.formats.mail import mail_request

WORDS = st.from_regex(r"[a-zé€漢.]{1,30}( [a-zé€漢.]{1,30}){0,5}", fullmatch=True)


@given(st.lists(WORDS, min_size=1), st.sampled_from(["8bit", "base64", "quoted-printable"]), st.binary())
def test_the_text_is_stored_as_it_was_written_however_it_is_encoded(lines, encoding, file):
    message, text = EmailMessage(email.policy.SMTP), "".join(f"{line}\n" for line in lines)
    message.set_content(text, cte=encoding)
    message.add_attachment(file, "application", "pdf", filename="reçu.pdf")
    stored = mail_request("mail:25", "a@example.com", ["b@example.com"], message.as_bytes()).json()
    assert (stored["text"], [each["filename"] for each in stored["attachments"]]) == (text, ["reçu.pdf"])


@given(
    st.sampled_from([b"", b"Subject: ", b"Content-Type: multipart/mixed; ", b"Content-Type: "]), st.binary()
)
def test_a_malformed_message_is_still_a_mail_to_its_recipient(start, rest):
    assert mail_request("mail:25", "", ["b@example.com"], start + rest).json()["to"] == ["b@example.com"]
