"""A network with only loopback, in which nothing can reach a real host."""

import ctypes
import fcntl
import functools
import os
import socket
import struct
import subprocess
import sys

# An address that is not loopback's, and so stands for another machine.
OUTSIDE = "192.0.2.10"
_NEW_USER, _NEW_NETWORK = 0x10000000, 0x40000000
_SET_FLAGS, _SET_ADDRESS = 0x8914, 0x8916


def enter_new_network():
    unshare = ctypes.CDLL(None, use_errno=True).unshare
    if unshare(_NEW_NETWORK) != 0:
        user, group = os.geteuid(), os.getegid()
        if unshare(_NEW_USER | _NEW_NETWORK) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        identity = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in identity.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", 1))
        address = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton(OUTSIDE))
        fcntl.ioctl(handle, _SET_ADDRESS, address)


@functools.cache
def why_no_network():
    tried = subprocess.run([sys.executable, __file__], capture_output=True, text=True)
    return tried.stderr.strip().rpartition("\n")[2]


if __name__ == "__main__":
    enter_new_network()
