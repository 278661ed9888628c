"""MkDocs hooks that add the README and the other files outside docs/ to the site, and keep links to them working."""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
OUTSIDE = {
    "README.md": "index.md",
    "CONTRIBUTING.md": "contributing.md",
    "CHANGELOG.md": "changelog.md",
    "examples/wrong-hint.ipynb": "wrong-hint.ipynb",
}
"""The place in the site of each file that is not under docs/."""


def on_files(files, config):
    """Add the files from outside docs/."""
    for source, place in OUTSIDE.items():
        files.append(File.generated(config, place, abs_src_path=str(ROOT / source)))
    return files


def on_page_markdown(markdown, page, **_):
    """Turn each link that is relative to the page's place in the repository into one for its place in the site."""
    source_folder = Path(page.file.abs_src_path).parent.relative_to(ROOT).as_posix()
    site_folder = posixpath.dirname(page.file.src_uri) or "."

    def moved(link):
        target = posixpath.normpath(posixpath.join(source_folder, link[0]))
        return posixpath.relpath(OUTSIDE.get(target, target.removeprefix("docs/")), site_folder)

    return re.sub(r"(?<=\]\()[\w./-]+\.\w+(?=[#)])", moved, markdown)
