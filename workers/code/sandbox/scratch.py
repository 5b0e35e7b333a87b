"""The folders in which programs may write."""

import os
import subprocess
import tempfile

# A program can make folders that shutil cannot remove: unreadable ones, and ones nested without end.
_EMPTY = 'chmod -R u+rwX "$0"; find "$0" -mindepth 1 -delete'


class ScratchRoot:
    """A folder that a shell of its own removes once we close it or die."""

    def __init__(self) -> None:
        self.path = os.path.realpath(tempfile.mkdtemp(prefix="rewardline-code-"))
        remove = f'{_EMPTY}; rmdir "$0"'
        script = f"trap '' TERM INT HUP; read -r line; for try in 1 2 3; do {remove} && break; sleep 1; done"
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", script, self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def close(self) -> None:
        if self._shell.returncode is None:
            self._shell.communicate()


def empty(folder: str) -> None:
    names = os.listdir(folder)
    try:
        for name in names:
            os.unlink(os.path.join(folder, name))
    except OSError:
        if subprocess.run(["/bin/sh", "-c", _EMPTY, folder], capture_output=True, check=False).returncode:
            raise


def holds_more_than(folder: str, most_bytes: int, most_files: int) -> bool:
    folders = [folder]
    while folders:
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    most_bytes -= entry.stat(follow_symlinks=False).st_blocks * 512
                    most_files -= 1
                    if most_bytes < 0 or most_files < 0:
                        return True
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue  # it is being changed
        except OSError:
            return True  # what cannot be measured could hide any amount
    return False
