"""A copy of a model on a loop device whose reads or writes the kernel throttles. It needs root."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

from page_cache import evict

IS_V1 = Path("/sys/fs/cgroup/blkio").is_dir()
GROUP = Path("/sys/fs/cgroup", "blkio" if IS_V1 else "", f"expert-arena-{os.getpid()}")


def run(*words):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@contextlib.contextmanager
def slow_disk(scratch):
    """An empty disk's folder, and a function that sets its throttle in MB/s. That works only within `slow_copy`."""
    with contextlib.ExitStack() as undo:
        (scratch / "slow").mkdir()
        run("mkfs.ext4", "-q", scratch / "image", "1600M")
        device = run("losetup", "--find", "--show", "--direct-io=on", scratch / "image")
        undo.callback(run, "losetup", "--detach", device)
        run("mount", "-o", "errors=remount-ro", device, scratch / "slow")
        undo.callback(run, "umount", device)
        number = f"{os.major(os.stat(device).st_rdev)}:{os.minor(os.stat(device).st_rdev)}"

        def throttle(rate, direction="read"):
            if IS_V1:
                (GROUP / f"blkio.throttle.{direction}_bps_device").write_text(f"{number} {rate * 10**6}")
            else:
                (GROUP / "io.max").write_text(f"{number} {direction[0]}bps={rate * 10**6}")

        yield scratch / "slow", throttle


def unplug(folder):
    """Every read and write of this `slow_disk` fails from now on."""
    image = folder.with_name("image")
    device = run("losetup", "--associated", image, "--noheadings", "--output", "NAME")
    os.truncate(image, 0)
    run("losetup", "--set-capacity", device)


@contextlib.contextmanager
def slow_copy(original, scratch):
    """The copy, a wrapper that puts a program under the throttle, and a function that sets it in MB/s."""
    with slow_disk(scratch) as (folder, throttle), contextlib.ExitStack() as undo:
        GROUP.mkdir()
        undo.callback(GROUP.rmdir)
        model = evict(Path(shutil.copyfile(original, folder / "model.gguf")))
        yield model, ["sh", "-c", f'echo $$ > {GROUP}/cgroup.procs && exec "$@"', "sh"], throttle
