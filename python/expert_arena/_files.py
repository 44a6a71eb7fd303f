"""Where the wheel has the library and the command."""

import sys
from pathlib import Path

_BIN = Path(__file__).with_name("bin")
COMMAND = _BIN / ("expert-arena.exe" if sys.platform == "win32" else "expert-arena")
LIBRARY = _BIN / ("expert_arena.dll" if sys.platform == "win32" else "libexpert_arena.so")
