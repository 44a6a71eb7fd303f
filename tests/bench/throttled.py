"""A copy of a model on a loop device whose reads or writes the kernel throttles. It needs root."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path


def run(*words):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@contextlib.contextmanager
def slow_copy(original, scratch):
    """The copy, a wrapper that puts a program under the throttle, and a function that sets it in MB/s."""
    is_v1 = Path("/sys/fs/cgroup/blkio").is_dir()
    group = Path("/sys/fs/cgroup", "blkio" if is_v1 else "", f"expert-arena-{os.getpid()}")
    with contextlib.ExitStack() as undo:
        (scratch / "slow").mkdir()
        run("mkfs.ext4", "-q", scratch / "image", "1600M")
        device = run("losetup", "--find", "--show", "--direct-io=on", scratch / "image")
        undo.callback(run, "losetup", "--detach", device)
        run("mount", device, scratch / "slow")
        undo.callback(run, "umount", device)
        group.mkdir()
        undo.callback(group.rmdir)
        number = f"{os.major(os.stat(device).st_rdev)}:{os.minor(os.stat(device).st_rdev)}"

        def throttle(rate, direction="read"):
            if is_v1:
                (group / f"blkio.throttle.{direction}_bps_device").write_text(f"{number} {rate * 10**6}")
            else:
                (group / "io.max").write_text(f"{number} {direction[0]}bps={rate * 10**6}")

        model = Path(shutil.copyfile(original, scratch / "slow/model.gguf"))
        os.sync()
        yield model, ["sh", "-c", f'echo $$ > {group}/cgroup.procs && exec "$@"', "sh"], throttle
