"""Each link of the manual leads to a file, and to a heading in it."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


broken = []
for pattern in ("*.md", "docs/**/*.md", "examples/*/*.md", "plugins/*/*.md"):
    for page in ROOT.glob(pattern):
        for path, anchor in re.findall(r"\]\((?!https:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
sys.exit("\n".join(broken) or None)
