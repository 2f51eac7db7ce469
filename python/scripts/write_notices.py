"""Write the licences of the libraries that are compiled into the extension, to the folder given."""

import importlib.metadata
import sys
from pathlib import Path

import nanobind

(licence,) = (file for file in importlib.metadata.files("nanobind") or () if file.name == "LICENSE")
# nanobind's package has robin_map's licence only as the first comment of its headers.
header = Path(nanobind.__file__).parent / "ext/robin_map/include/tsl/robin_map.h"
comment = header.read_text().partition("*/")[0].splitlines()[1:]

for name, text in {
    "nanobind": licence.read_text(),
    "robin_map": "\n".join(line.lstrip(" *") for line in comment),
}.items():
    folder = Path(sys.argv[1], name)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "LICENSE").write_text(text)
