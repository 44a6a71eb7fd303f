"""The Python wheel: our package, with an archive's programs and libraries inside it."""

import base64
import hashlib
import zipfile
from pathlib import Path

from harness.shell import ROOT

from .target import Target, crate

# As for the archives, which are built on the same system.
LINUX_TAG = "py3-none-manylinux_2_36_x86_64"
WINDOWS_TAG = "py3-none-win_amd64"
REGULAR_FILE = 0o100000


def record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def write(target: Target, staged: Path, out: Path) -> Path:
    """`staged` is the archive's folder."""
    package = crate()
    stem = f"expert_arena-{package['version']}"
    tag = WINDOWS_TAG if target.is_windows else LINUX_TAG
    information = {
        "METADATA": f"Metadata-Version: 2.1\nName: expert-arena\nVersion: {package['version']}\n"
        f"Summary: {package['description']}\nLicense: {package['license']}\nRequires-Python: >=3.9\n",
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: expert-arena\nRoot-Is-Purelib: false\nTag: {tag}\n",
        "entry_points.txt": "[console_scripts]\nexpert-arena = expert_arena.__main__:main\n",
    }
    sources = [path for path in sorted((ROOT / "python/expert_arena").iterdir()) if path.is_file()]
    binaries = sorted((staged / "bin").iterdir())
    licences = sorted((staged / "licenses").iterdir())
    files = {f"expert_arena/{path.name}": path.read_bytes() for path in sources}
    files |= {f"expert_arena/bin/{path.name}": path.read_bytes() for path in binaries}
    files |= {f"{stem}.dist-info/licenses/{path.name}": path.read_bytes() for path in licences}
    files |= {f"{stem}.dist-info/{name}": text.encode() for name, text in information.items()}
    record = f"{stem}.dist-info/RECORD"
    files[record] = ("".join(record_line(*file) for file in files.items()) + f"{record},,\n").encode()

    out.mkdir(parents=True, exist_ok=True)
    path = out / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (REGULAR_FILE | (0o755 if "/bin/" in name else 0o644)) << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return path
