"""Draws the first table of docs/performance.md as docs/performance.svg."""

import re
from html import escape

from measure import BENCH

DOCS = BENCH.parent / "docs"
LABELS, BARS, ROW = 290, 340, 30


def main() -> None:
    first_section = (DOCS / "performance.md").read_text(encoding="utf-8").split("\n## ")[1]
    rows = re.findall(r"^\| (.+?) \| ([\d.]+) s \|", first_section, re.MULTILINE)
    longest, width, height = (
        max(float(s) for _, s in rows),
        LABELS + BARS + 70,
        ROW * len(rows) + 20,
    )
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="14" fill="#1f2430">',
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
    ]
    for index, (name, seconds) in enumerate(rows):
        top, length = 14 + ROW * index, round(BARS * float(seconds) / longest)
        colour = "#3b5bdb" if name.startswith("pipeline") else "#9aa1b1"
        lines += [
            f'<text x="{LABELS - 10}" y="{top + 16}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LABELS}" y="{top}" width="{length}" height="22" rx="3" fill="{colour}"/>',
            f'<text x="{LABELS + length + 8}" y="{top + 16}">{seconds} s</text>',
        ]
    (DOCS / "performance.svg").write_text("\n".join([*lines, "</svg>\n"]), encoding="utf-8")


if __name__ == "__main__":
    main()
