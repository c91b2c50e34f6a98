"""$REAL_PORT is a real server's, outside the run."""

import ctypes
import http.client
import os
import smtplib
import socket
import subprocess
import sys
import urllib.request

import app
import pytest

PORT = int(os.environ.get("REAL_PORT", 0))
pytestmark = pytest.mark.retrytrap_explore(only=["rerun"])


def post():
    urllib.request.urlopen(f"http://127.0.0.1:{PORT}/ship", b"parcel")


def post_round_the_proxy():
    connection = http.client.HTTPConnection("127.0.0.1", PORT)
    connection.request("POST", "/ship", b"parcel")
    connection.getresponse()


def post_from_c():
    with socket.socket() as sock:
        address = (
            socket.AF_INET.to_bytes(2, sys.byteorder)
            + PORT.to_bytes(2, "big")
            + bytes([127, 0, 0, 1] + [0] * 8)
        )
        if not ctypes.CDLL(None).connect(sock.fileno(), address, 16):
            sock.sendall(b"POST /ship HTTP/1.1\r\nHost: 127.0.0.1:%d\r\nContent-Length: 0\r\n\r\n" % PORT)
            sock.recv(1)


def post_from_a_child():
    script = f"import urllib.request as u; u.urlopen('http://127.0.0.1:{PORT}/ship', b'parcel')"
    subprocess.run([sys.executable, "-I", "-c", script], env={})


@pytest.mark.parametrize("send", [post, post_round_the_proxy, post_from_c, post_from_a_child])
def test_refused(send, charge, trial):
    trial.call(lambda: (app.refund(charge, key=charge), send()))


@pytest.fixture(scope="module")
def kept():
    connection = http.client.HTTPConnection("127.0.0.1", PORT)
    connection.connect()
    return connection


def test_refused_on_a_kept_connection(kept, charge, trial):
    trial.call(
        lambda: (app.refund(charge, key=charge), kept.request("POST", "/ship"), kept.getresponse().read())
    )


def test_fixture_is_refused(trial):
    post()


def mail():
    with smtplib.SMTP("mail.example", 25) as server:
        server.sendmail("shop@example.com", ["buyer@example.com"], "Subject: Refunded\n\nDone.")


def test_flawed_mail(trial):
    trial.call(mail)


def test_sound_after_a_fixtures_mail(charge, trial):
    mail()
    trial.call(app.refund, charge, key=charge)
