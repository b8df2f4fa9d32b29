"""A small file system of our own, which can be filled to the last byte."""

import errno
import subprocess
from contextlib import contextmanager


@contextmanager
def small_disk(folder, mebibytes):
    """Mounts a tmpfs on the folder, and tells whether this user may."""
    command = ["mount", "-t", "tmpfs", "-o", f"size={mebibytes}m,mode=755", "betahat", folder]
    is_mounted = subprocess.run(command, capture_output=True).returncode == 0
    try:
        yield is_mounted
    finally:
        if is_mounted:
            subprocess.run(["umount", "--lazy", folder])


def fill(folder):
    """Takes all the room that is left, in the file `ballast`."""
    with (folder / "ballast").open("ab", buffering=0) as ballast:
        try:
            while True:
                ballast.write(bytes(2**20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
