"""retrytrap, on a disk that takes this long for each sync and each write: SYNC_SECONDS WRITE_SECONDS WORDS..."""

import os
import stat
import sys
import time

from retrytrap.cli import main


def slowed(call, seconds):
    def slow(descriptor, *rest):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            time.sleep(seconds)
        return call(descriptor, *rest)

    return slow


os.fdatasync, os.write = slowed(os.fdatasync, float(sys.argv[1])), slowed(os.write, float(sys.argv[2]))
main(sys.argv[3:], prog_name="retrytrap")
