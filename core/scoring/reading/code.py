"""Finds the Python code in a reply."""

import re

_FENCED = re.compile(r"^( {0,3})(`{3,}+|~{3,}+)([^\n`]*+)\n(.*?)(?:^ {0,3}\2|\2\s*+\Z|\Z)", re.MULTILINE | re.DOTALL)
_DEFINES = re.compile(r"^(?:async def|def|class) ", re.MULTILINE)


def read_code(text: str) -> str:
    """Return a reply's fenced Python, without the blocks that only show it in use. With no fence, return it whole."""
    blocks = [
        re.sub(rf"(?m)^{indent}", "", body)
        for indent, _, language, body in _FENCED.findall(text.replace("\r\n", "\n"))
        if re.match(r"\s*(?:py|$)", language, re.IGNORECASE)
    ]
    defining = [block for block in blocks if _DEFINES.search(block)]
    if not defining:
        return (blocks[0] if blocks else text).lstrip("\n")
    imports = [block for block in blocks[: blocks.index(defining[0])] if block.startswith(("import ", "from "))]
    return "\n".join([*imports, *defining]).lstrip()
