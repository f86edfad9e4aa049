"""Tests write scorer modules of one name and different content into their folders."""

import sys


def forget_modules_in(folder):
    for name, module in list(sys.modules.items()):
        file = "." not in name and getattr(module, "__dict__", {}).get("__file__")
        if file and file.startswith(str(folder)):
            del sys.modules[name]
