"""Runs the Python examples of a Markdown page in order, as one script. Needs only Python."""

import re
import sys
import textwrap
from pathlib import Path

BLOCK = re.compile(r"^ *```py(?:thon)?\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def extract_script(page):
    """The page's examples, each on the lines that it has in the page."""
    text, code = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        code += "\n" * (text.count("\n", 0, block.start(1)) - code.count("\n"))
        code += textwrap.dedent(block[1])
    return code


def run_examples(page):
    code = extract_script(page)
    if not code:
        raise ValueError(f"{page} has no Python examples.")
    exec(compile(code, str(page), "exec"), {"__name__": "__main__"})


if __name__ == "__main__":
    run_examples(Path(sys.argv[1]))
