"""Enters a new network, then becomes the agent: same process, so same streams, signals and exit status.

Run as a script by isolate.py: CONTROL_ADDRESS PORTS COMMAND... With no arguments, it only checks that
a network can be made.
"""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys

CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 1


def enter_new_network() -> None:
    unshare = ctypes.CDLL(None, use_errno=True).unshare
    # Root does without a user namespace, in which it would lose its access to other users' files.
    if unshare(CLONE_NEWNET) != 0:
        user, group = os.geteuid(), os.getegid()
        if unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        identity = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in identity.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def isolate(control_address: bytes, ports: list[int]) -> None:
    with socket.socket(socket.AF_UNIX) as control:
        control.connect(control_address)  # while its name is still in reach
        enter_new_network()
        sockets = [socket.create_server(("127.0.0.1", port)) for port in ports]
        socket.send_fds(control, [b"."], [sock.fileno() for sock in sockets])


def exec_agent(command: list[str]) -> None:
    """Undoes what Python's own start-up changed: two signals, and perhaps LC_CTYPE."""
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as file:
        environment = dict(entry.split(b"=", 1) for entry in file.read().split(b"\0") if b"=" in entry)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        print(f"retrytrap: cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


def main(arguments: list[str]) -> None:
    try:
        if not arguments:
            return enter_new_network()
        isolate(bytes.fromhex(arguments[0]), [int(port) for port in arguments[1].split(",") if port])
    except OSError as error:
        sys.exit(f"a network namespace could not be made ({error.strerror})")
    exec_agent(arguments[2:])


if __name__ == "__main__":
    main(sys.argv[1:])
