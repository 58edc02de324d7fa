"""What a guide tells its reader to type."""

import re
import shlex
from pathlib import Path

GUIDES = Path(__file__).parent.parent / "docs" / "guides"


def read(guide, **instead):
    """Its commands without `gearshift`, and its files by language."""
    text = (GUIDES / f"{guide}.md").read_text()
    for old, new in instead.items():
        assert old in text
        text = text.replace(old, new)
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", text, re.S | re.M)
    lines = (line for _, block in blocks for line in re.findall(r"^gearshift (.*)", block, re.M))
    return [shlex.split(line) for line in lines], dict(blocks)


def install_command(guide):
    return shlex.split(re.search(r"^pip install .*", (GUIDES / f"{guide}.md").read_text(), re.M)[0])
