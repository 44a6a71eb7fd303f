"""Runs the tests of sharing a machine as an ordinary user, on control groups v2, without swap and then with it.

Its arguments go to pytest.
"""

import shlex
import sys
from pathlib import Path

from harness.shell import Failure
from release.target import cache

from .machine import run_job

ROOT = Path(__file__).resolve().parents[2]
NOBODY = 65534


def job(pytest_arguments: list[str]) -> str:
    programs = cache() / "test/emulated"
    needed = [ROOT, programs, Path(sys.prefix), Path(sys.base_prefix)]
    folders_above = sorted({str(parent) for path in needed for parent in path.resolve().parents})
    variables = {
        "PATH": "/usr/bin:/bin",
        "HOME": "/scratch/home",
        "TMPDIR": "/scratch/home",
        "EXPERT_ARENA_CACHE": cache(),
        "EXPERT_ARENA_HOST": programs / "host/bin",
        "EXPERT_ARENA_STOCK": programs / "stock/bin",
        "PYTHONDONTWRITEBYTECODE": 1,
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1,
    }
    as_nobody = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "env", "-i"]
    as_nobody += [f"{name}={value}" for name, value in variables.items()]
    pytest = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--color=no",
        "-p",
        "no:cacheprovider",
        "--basetemp=/scratch/home/tests",
    ]
    tests = shlex.join([*as_nobody, *pytest, "tests/llama/test_neighbours.py", *pytest_arguments])
    return f"""set -e
        export PATH=/usr/sbin:/usr/bin:/sbin:/bin
        chmod o+rx {shlex.join(folders_above)}
        install -d -o {NOBODY} /scratch/home

        # As systemd hands a subtree to a user.
        cd /sys/fs/cgroup
        mkdir -p user/shell
        echo +memory +cpu > cgroup.subtree_control
        echo +memory +cpu > user/cgroup.subtree_control
        chown -R {NOBODY} user
        echo $$ > user/shell/cgroup.procs

        cd {shlex.quote(str(ROOT))}
        echo "Linux $(uname -r), without swap"
        {tests}
        mkswap --quiet /dev/vdb
        swapon /dev/vdb
        echo "With swap"
        {tests} -k "not threads and not page_cache and not interleaved"
    """


if __name__ == "__main__":
    try:
        run_job(job(sys.argv[1:]))
    except Failure as error:
        sys.exit(f"error: {error}")
