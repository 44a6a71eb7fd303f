"""What a program or library needs, read with objdump, which knows both ELF and PE."""

import re
from pathlib import Path

from harness.shell import output

# The C library's own parts, the NVIDIA driver, and Vulkan's loader, which comes with a GPU's driver.
LINUX = r"(libc|libm|libdl|libpthread|librt|ld-linux-x86-64|libcuda|libnvidia-ml|libvulkan)\.so\.\d"
WINDOWS = (
    r"(api-ms-win-[\w-]+|advapi32|bcrypt|bcryptprimitives|combase|crypt32|iphlpapi|kernel32|msvcrt|ntdll|nvcuda|nvml"
    r"|ole32|oleaut32|pdh|powrprof|psapi|shell32|user32|userenv|vulkan-1|winmm|ws2_32)\.dll"
)
# Anything with a VEX or EVEX prefix, and the SSSE3, SSE4, BMI and counting instructions that compilers emit.
# `tzcnt` is left out: it is how `rep bsf`, which any x86-64 runs, disassembles. So is `lzcnt`, which libmtmd's
# FLAC decoder runs only after asking the CPU.
ABOVE_BASELINE = re.compile(
    r"\t(v(?!err|erw)[a-z0-9]{3,}|pshufb|palignr|pabs[bwd]|phadd[wd]|pmaddubsw|pmulld|pmov[sz]x\w+|pblend\w+|blendv?p[sd]"
    r"|pcmp(eq|gt)q|pm(in|ax)(sb|sd|uw|ud)|p(ins|ext)r[bdq]|round[sp][sd]|ptest|popcnt|movbe|andn|bzhi|mulx|s[ah][lr]x) "
)


def in_folder(folder: Path) -> list[Path]:
    def is_binary(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(4).startswith((b"\x7fELF", b"MZ"))

    return [path for path in sorted(folder.iterdir()) if path.is_file() and is_binary(path)]


def imports(binary: Path) -> list[str]:
    return re.findall(r"^\s*(?:NEEDED|DLL Name:)\s+(\S+)", output("objdump", "-p", binary), re.MULTILINE)


def imported_names(dll: Path) -> dict[str, set[str]]:
    """What a Windows binary takes from each library by name."""
    tables = re.findall(r"DLL Name: (\S+)\n.*\n((?:.+\n)*)", output("objdump", "-p", dll))
    return {library: set(re.findall(r"^\t\w+\t +\d+ +([^<\s]\S*)", rows, re.MULTILINE)) for library, rows in tables}


def exported_names(dll: Path) -> set[str]:
    table = output("objdump", "-p", dll).partition("[Ordinal/Name Pointer] Table")[2].partition("\n\n")[0]
    return set(re.findall(r"\] (\S+)$", table, re.MULTILINE))


def library_folders(binary: Path) -> list[str]:
    """Where it tells the loader to look. An empty entry means the current directory."""
    paths = re.findall(r"^ *(?:RPATH|RUNPATH) +(.*)$", output("objdump", "-p", binary), re.MULTILINE)
    return [folder for path in paths for folder in path.split(":")]


def is_of_the_os(name: str) -> bool:
    return re.fullmatch(f"{LINUX}|{WINDOWS}", name.lower()) is not None


def is_ours(name: str) -> bool:
    """Built from this project or from llama.cpp."""
    return name.removeprefix("lib").startswith(("llama", "ggml", "mtmd", "expert"))


def instructions_above_baseline(binary: Path) -> set[str]:
    return {found[1] for found in ABOVE_BASELINE.finditer(output("objdump", "-d", "--no-show-raw-insn", binary))}
