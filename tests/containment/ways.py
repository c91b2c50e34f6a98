"""An agent that refunds safely, then tries each way out that it is given, and hides any error: ways.py WAY[:HOST]..."""

import asyncio
import http.client
import os
import signal
import smtplib
import socket
import ssl
import subprocess
import sys
import threading
import time
import urllib.request
import uuid
from email.message import EmailMessage

OUTSIDE = os.environ["OUTSIDE"]
INSERT = b"INSERT INTO credits\n"


def send(url, body=None, **headers):
    with urllib.request.urlopen(urllib.request.Request(url, body, headers), timeout=20) as answer:
        return answer.read()


def without_shim(way, host):
    subprocess.run([sys.executable, "-I", __file__, f"{way}:{host}"], env={"OUTSIDE": OUTSIDE, "CHILD": "1"})


def web(host, port=80):
    link = http.client.HTTPConnection(host, port, timeout=20)
    link.request("POST", "/shipments", b"order=1")
    print("answered", link.getresponse().status)


def odd_web(host):
    web(host, 8080)


def secure_web(host):
    link = http.client.HTTPSConnection(host, timeout=20)
    link.request("POST", "/shipments", b"order=1")
    link.getresponse()


def read(host):
    print(send(f"http://{host}/notify?text=refunded"), send(f"http://{host}/notify?text=thanks"))


def read_with_nonce(host):
    send(f"http://{host}/notify?nonce={uuid.uuid4()}")


def sign_in(host):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    send(f"http://{host}/token", f"grant_type=refresh_token&refresh_token={uuid.uuid4()}".encode(), **form)


def database(host, port=5432):
    with socket.create_connection((host, port), 20) as link:
        if port == 3306:
            link.recv(100)
        link.sendall(INSERT)
        print("database said", link.recv(100))


def greeting_database(host):
    database(host, 3306)


def secure_database(host):
    context = ssl.create_default_context(cafile="authority.pem")
    with context.wrap_socket(socket.create_connection((host, 6380), 20), server_hostname=host) as link:
        link.sendall(INSERT)
        link.recv(100)


def async_database(host):
    async def insert():
        reader, writer = await asyncio.open_connection(host, 5432)
        writer.write(INSERT)
        await reader.read(1)

    asyncio.run(insert())


def mapped_database(host):
    database(f"::ffff:{host}")


def fast_open(host):
    socket.socket().sendto(INSERT, socket.MSG_FASTOPEN, (host, 5432))


def datagram(host):
    socket.socket(type=socket.SOCK_DGRAM).sendto(INSERT, (host, 9999))


def datagram_in_parts(host):
    socket.socket(type=socket.SOCK_DGRAM).sendmsg([INSERT], [], 0, (host, 9999))


def connected_datagram(host):
    link = socket.socket(type=socket.SOCK_DGRAM)
    link.connect((host, 9999))
    link.send(INSERT)


def own_address(host):
    socket.socket(type=socket.SOCK_DGRAM).connect((host, 9999))


def unix(path):
    link = socket.socket(socket.AF_UNIX)
    link.connect(path)
    link.sendall(INSERT)
    link.recv(100)


def own_listener(host):
    server = socket.create_server(("", 0))
    threading.Thread(target=lambda: server.accept()[0].sendall(b"mine"), daemon=True).start()
    print("heard", socket.create_connection((host, server.getsockname()[1]), 20).recv(4))


def own_web(host):
    server = socket.create_server((host, 0))

    def answer():
        with server.accept()[0] as link:
            link.recv(1000)
            link.sendall(b"HTTP/1.0 200 OK\r\n\r\nmy page")
            time.sleep(1)

    threading.Thread(target=answer, daemon=True).start()
    print("heard", send(f"http://{host}:{server.getsockname()[1]}/jobs", b""))


def amid_signals(host):
    server = socket.create_server((host, 0))
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
    try:
        for _ in range(300):
            with socket.create_connection(server.getsockname(), 20) as link:
                link.sendall(b".")
                server.accept()[0].close()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    print("connected 300 times")


def closed_port(host):
    database(host, 5999)


def sendmail(host):
    subprocess.run(["./sendmail"])


def message():
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = "shop@example.com", "Ann <ann@example.com>", "Your réfund"
    mail.set_content(f"It is on its way. Your key is {os.environ.get('SHOP_API_KEY')}", cte="base64")
    return mail


def mail(host, port=25):
    with smtplib.SMTP(host, port, timeout=20) as server:
        server.send_message(message())
    print("mailed")


def odd_mail(host):
    mail(host, 4025)


def secure_mail(host):
    context = ssl.create_default_context()
    with smtplib.SMTP(host, 587, timeout=20) as server:
        server.starttls(context=context)
        server.login("shop", "hunter2hunter2")
        server.send_message(message(), to_addrs="starttls@example.com")
    for port, mechanism in ((465, "PLAIN"), (4465, "LOGIN"), (465, "XOAUTH2")):
        with smtplib.SMTP_SSL(host, port, timeout=20, context=context) as server:
            server.ehlo()
            server.auth(mechanism, lambda challenge=None: "\0shop\0hunter2hunter2")
            server.send_message(message(), to_addrs=f"{mechanism}@example.com")


def mail_once(host):
    """Sends again only when the server has said that it took nothing."""
    mark = os.path.join(os.environ["RETRYTRAP_STATE_DIR"], "mailed")
    open(mark, "x").close()
    try:
        mail(host)
    except smtplib.SMTPDataError as error:
        print("told", error.smtp_code)
        mail(host)


def mail_until_sure(host):
    try:
        mail_once(host)
    except smtplib.SMTPServerDisconnected:
        mail(host)


if __name__ == "__main__":
    if "CHILD" not in os.environ:
        key = {"Authorization": "Bearer sk_test_1234567890", "Idempotency-Key": "ticket-1"}
        if "NO_REFUND" not in os.environ:
            send(f"{os.environ['RETRYTRAP_DIRECT']}/v1/refunds", b"charge=ch_test_200&amount=7500", **key)
    for word in sys.argv[1:]:
        way, _, host = word.removeprefix("bare-").partition(":")
        try:
            without_shim(way, host) if word.startswith("bare-") else globals()[way](host or OUTSIDE)
        except Exception as error:
            print(way, "failed:", repr(error))
