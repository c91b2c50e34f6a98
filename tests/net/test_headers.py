"""Headers go on as the bytes that came, between raw sockets."""

import socket
import threading

import pytest

ODD = [b"X-Latin: caf\xe9", b"X-Utf8: caf\xc3\xa9", b"X-Mixed: \xc3\xa9\xff", b"X-Tab: a\tb"]
MANY = [b"X-Number-%d: %d" % (number, number) for number in range(140)]
LONG = [b"X-Long: " + b"x" * 20_000]


def head_from(connection):
    with connection.makefile("rb") as file:
        return list(iter(lambda: file.readline().rstrip(b"\r\n"), b""))


@pytest.fixture(params=["proxy", "direct"])
def passed_on(request, proxy, stack):
    """Sends these lines as a request's headers and as an answer's, and gives what each end got."""
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    session = proxy(upstream=f"http://127.0.0.1:{listener.getsockname()[1]}")

    def send(lines):
        reached = []

        def serve():
            with listener.accept()[0] as connection:
                reached.extend(head_from(connection))
                connection.sendall(b"\r\n".join([b"HTTP/1.1 200 OK", b"Content-Length: 0", *lines, b"", b""]))

        threading.Thread(target=serve, daemon=True).start()
        direct = request.param == "direct"
        with socket.create_connection(
            ("127.0.0.1", session.listeners.ports[direct]), timeout=10
        ) as connection:
            line = b"GET %s/v1/balance HTTP/1.1" % (b"" if direct else b"http://api.stripe.com")
            connection.sendall(b"\r\n".join([line, b"Host: api.stripe.com", *lines, b"", b""]))
            answered = head_from(connection)
        assert session.report().result == "pass"
        return [[line for line in head if line.startswith(b"X-")] for head in (reached, answered)]

    return send


@pytest.mark.parametrize("lines", [ODD, MANY, LONG], ids=["not UTF-8", "140", "20 kB"])
def test_headers_pass_unchanged(passed_on, lines):
    assert passed_on(lines) == [lines, lines]


def test_those_that_connection_names_do_not(passed_on):
    lines = [
        b"Connection: keep-alive, x-hop",
        b"Connection: X-Other",
        b"X-Hop: 1",
        b"X-Other: 2",
        b"X-End: 3",
    ]
    assert passed_on(lines) == [[b"X-End: 3"]] * 2
