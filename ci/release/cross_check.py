"""From Linux: runs the Rust tests as Windows programs under Wine, and type-checks the library for macOS."""

import sys

from harness.shell import Failure

from . import rust

if __name__ == "__main__":
    try:
        rust.cargo("x86_64-pc-windows-gnu", "test", "--lib", "--bins", "--test", "allocation")
        rust.cargo("aarch64-apple-darwin", "check", "--lib", "--no-default-features")
    except Failure as error:
        sys.exit(f"error: {error}")
