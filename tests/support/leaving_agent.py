"""Sends refunds and ends without reading their answers, as a killed worker does: ROUTE ENDING COUNT."""

import os
import socket
import ssl
import struct
import sys
from urllib.parse import urlsplit

route, ending, count = sys.argv[1:]
proxy, direct = urlsplit(os.environ["HTTPS_PROXY"]), urlsplit(os.environ["RETRYTRAP_DIRECT"])
port = direct.port if route == "direct" else proxy.port
connection = socket.create_connection(("127.0.0.1", port))
connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
if route == "proxy":
    connection.sendall(b"CONNECT api.stripe.com:443 HTTP/1.1\r\n\r\n")
    connection.recv(1000)
    connection = ssl.create_default_context().wrap_socket(connection, server_hostname="api.stripe.com")
base = direct.geturl() if route == "direct-by-proxy" else ""
body = "charge=ch_test_200&amount=7500"
host = "api.stripe.com" if route == "proxy" else direct.netloc
head = f"Host: {host}\r\nAuthorization: Bearer sk_test_1\r\nContent-Length: {len(body)}"
connection.sendall(f"POST {base}/v1/refunds HTTP/1.1\r\n{head}\r\n\r\n{body}".encode() * int(count))
if ending == "reset":
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
os._exit(0)
