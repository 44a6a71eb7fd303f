"""A virtual machine with Debian's kernel, two NUMA nodes, a disk, a disk for swap, and no network. It sees this machine's files."""

import lzma
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness.shell import Failure, output
from release.target import cache

KERNEL_PACKAGE = "linux-image-amd64"
MODULES = ["virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "overlay", "crc32c_generic", "ext4"]
NODE_MIB = 1024
PATIENCE_S = 3600


def unpacked_kernel() -> tuple[Path, str]:
    """Its folder and its version. It is not installed, as that would touch this machine's boot loader."""
    found = re.search(r"Depends: linux-image-(\S+)", output("apt-cache", "depends", KERNEL_PACKAGE))
    if not found:
        raise Failure(f"apt does not have Debian's {KERNEL_PACKAGE}: run apt-get update, on Debian")
    version = found[1]
    folder = cache() / "test/kernels" / version
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as name:
            scratch = Path(name)
            output("apt-get", "download", "-qq", f"linux-image-{version}", cwd=scratch)
            output("dpkg-deb", "--extract", next(scratch.glob("*.deb")), scratch / "files")
            if not (scratch / "files/lib").exists():
                (scratch / "files/lib").symlink_to("usr/lib")
            output("/sbin/depmod", "--basedir", scratch / "files", version)
            (scratch / "files").rename(folder)
    return folder, version


def copy_modules(kernel: Path, version: str, target: Path) -> None:
    """Their names put them in the order in which they must be loaded."""
    listing = output("/sbin/modprobe", "--dirname", kernel, "--set-version", version, "--show-depends", "-a", *MODULES)
    paths = dict.fromkeys(re.findall(r"^insmod (\S+)", listing, re.MULTILINE))
    # It needs a CPU that the emulator may not give, and the generic one serves.
    wanted = [Path(path) for path in paths if "crc32c-intel" not in path]
    target.mkdir()
    for number, path in enumerate(wanted):
        contents = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        (target / f"{number:02}.ko").write_bytes(contents)


def write_initramfs(kernel: Path, version: str, job: str, scratch: Path) -> Path:
    tree = scratch / "initramfs"
    (tree / "bin").mkdir(parents=True)
    shutil.copy("/bin/busybox", tree / "bin")
    shutil.copy(Path(__file__).with_name("init"), tree)
    (tree / "job").write_text(job)
    copy_modules(kernel, version, tree / "modules")
    output("sh", "-c", "find . | busybox cpio -o -H newc > ../initramfs.cpio", cwd=tree)
    return scratch / "initramfs.cpio"


def run_job(job: str) -> None:
    """Runs a shell script as the machine's root. /scratch is its disk, and /dev/vdb is free for swap."""
    kernel, version = unpacked_kernel()
    with tempfile.TemporaryDirectory(dir=cache()) as name:
        scratch = Path(name)
        output("/sbin/mkfs.ext4", "-q", scratch / "disk", "4G")
        output("truncate", "--size", "1G", scratch / "swap")
        command = [
            "timeout",
            str(PATIENCE_S),
            "qemu-system-x86_64",
            "-accel",
            "tcg",
            "-cpu",
            "max",
            "-smp",
            "2,sockets=2",
        ]
        command += ["-m", str(2 * NODE_MIB), "-display", "none", "-serial", "stdio", "-no-reboot", "-nic", "none"]
        for node in (0, 1):
            command += ["-object", f"memory-backend-ram,id=memory{node},size={NODE_MIB}M"]
            command += ["-numa", f"node,memdev=memory{node},cpus={node}"]
        for disk in ("disk", "swap"):
            command += ["-drive", f"file={scratch / disk},format=raw,if=virtio,cache=unsafe"]
        command += ["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"]
        command += ["-kernel", str(kernel / f"boot/vmlinuz-{version}"), "-append", "console=ttyS0 quiet panic=-1"]
        command += ["-initrd", str(write_initramfs(kernel, version, job, scratch))]
        has_passed = False
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, errors="replace") as machine:
            for line in machine.stdout or []:
                print(line.rstrip(), flush=True)
                has_passed |= line.strip() == "The job has passed"
    if not has_passed:
        raise Failure("the job in the virtual machine failed")
