"""Counts the instructions of a call through the C++ API, and holds them to their budgets.

A plan's budget is for reaching the kernel. That of a call by name includes the way back.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PLAN_BUDGET_PER_TENSOR = 150
NAME_BUDGET = 2500
ALLOCATES_OR_LOCKS = re.compile(r"^fn=.*(malloc|operator new|mutex).*\n", re.MULTILINE)


def main():
    if shutil.which("valgrind") is None:
        print("skipped: valgrind is not installed")
        return 77
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        dumps = ["--zero-before=measured", "--dump-before=idle_kernel", "--dump-after=measured"]
        options = ["--toggle-collect=measured", "--compress-strings=no", f"--callgrind-out-file={folder}/out"]
        command = ["valgrind", "-q", "--tool=callgrind", *dumps, *options, *sys.argv[1:]]
        calls = subprocess.check_output(command, text=True).splitlines()
        assert calls
        print(f"{'op':12} {'call':5} {'to the kernel':>13} {'in all':>7} {'budget':>7}")
        for number, call in enumerate(calls):
            how, op, tensors = call.split()
            # Each call has three profiles: of its warm-up, of the way there, and of the way back.
            profiles = [Path(folder, f"out.{3 * number + part}").read_text() for part in (2, 3)]
            there, back = (int(re.search(r"^totals: (\d+)", text, re.MULTILINE)[1]) for text in profiles)
            budget = PLAN_BUDGET_PER_TENSOR * int(tensors) if how == "plan" else NAME_BUDGET
            print(f"{op:12} {how:5} {there:13} {there + back:7} {budget:7}")
            # A call by name locks the cache, which shows that the search for locks finds them.
            impure = ALLOCATES_OR_LOCKS.search("".join(profiles)) is not None
            if not 0 < (there if how == "plan" else there + back) <= budget or impure != (how == "name"):
                print(f"  FAILED; allocates or locks: {impure}")
                failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
