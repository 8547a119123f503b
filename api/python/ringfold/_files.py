"""Where the package keeps what a C program needs."""

from pathlib import Path


def get_include() -> str:
    """The folder that holds `ringfold.h`."""
    return str(Path(__file__).with_name("include"))


def get_library_dir() -> str:
    """The folder that holds `libringfold.so`."""
    return str(Path(__file__).with_name("lib"))
