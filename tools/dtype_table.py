"""Writes the dtype table of docs/use/operators.md from the registry."""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).resolve().parent.parent / "docs/use/operators.md"
TABLE = re.compile(r"(?<=<!-- dtypes -->\n).*?(?=<!-- /dtypes -->)", re.DOTALL)
BUNDLED_BACKENDS = ("cpu", "gpu", "reference")


def table(kernelctl: str) -> str:
    """One row for each set of dtypes. The bundled backends that have an op must agree on it."""
    ops_by_dtypes: dict[str, list[str]] = {}
    for entry in json.loads(subprocess.check_output([kernelctl, "list", "--json"])):
        sets = {", ".join(entry["dtypes"].get(backend, ())) for backend in BUNDLED_BACKENDS} - {""}
        if len(sets) != 1:
            sys.exit(f"the bundled backends differ on {entry['op']}: {entry['dtypes']}")
        ops_by_dtypes.setdefault(sets.pop(), []).append(f"`{entry['op']}`")
    rows = [f"| {', '.join(ops)} | {dtypes} |\n" for dtypes, ops in ops_by_dtypes.items()]
    return "| Ops | dtypes |\n|---|---|\n" + "".join(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernelctl", help="the program to ask")
    parser.add_argument("--check", action="store_true", help="fail if the page is out of date, and leave it")
    arguments = parser.parse_args()
    page = PAGE.read_text(encoding="utf-8")
    current, places = TABLE.subn(table(arguments.kernelctl), page)
    if places != 1 or (arguments.check and current != page):
        sys.exit(f"the dtype table of {PAGE} is missing or out of date: run `make docs`")
    if current != page:
        PAGE.write_text(current, encoding="utf-8")


if __name__ == "__main__":
    main()
