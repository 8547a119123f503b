"""Makes the running virtual environment use the package in this tree, with a build that exists.

The argument is the folder of that build, such as target/debug.
"""

import fcntl
import os
import sys
import sysconfig
import tomllib
from pathlib import Path

root = Path(__file__).resolve().parents[2]
build = Path(sys.argv[1]).resolve()
source = root / "api/python"
site = Path(sysconfig.get_path("purelib"))

if sys.prefix == sys.base_prefix:
    sys.exit("run this with the python of a virtual environment")

# Tiers run side by side, and share the first of these links.
fcntl.flock(os.open(source, os.O_RDONLY), fcntl.LOCK_EX)
for link, target in [
    (source / "ringfold/_native.abi3.so", build / "libringfold_python.so"),
    (Path(sysconfig.get_path("scripts")) / "ringfold", build / "ringfold"),
]:
    if link.resolve() != target:
        link.unlink(missing_ok=True)
        link.symlink_to(target)
(site / "ringfold.pth").write_text(f"{source}\n")

project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
metadata = site / "ringfold-0.dist-info"
metadata.mkdir(exist_ok=True)
(metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: ringfold\nVersion: 0\n")
with (metadata / "entry_points.txt").open("w") as file:
    for group, points in project.get("entry-points", {}).items():
        print(f"[{group}]", *(f"{name} = {to}" for name, to in points.items()), sep="\n", file=file)
