"""Puts included files into a template as it is compiled, so that they are checked and frozen with it."""

import posixpath
from collections.abc import Sequence

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.visitor import NodeTransformer

from equipoise.errors import InputError
from equipoise.io.git import material_name
from equipoise.io.materials import Materials
from equipoise.io.template_files import FileText

MOST_INCLUDES = 1000
SYNTAX_CURE = (
    "Check its braces. In a column's name, write an underscore for each space, as in {{ my_column }}. "
    "Put braces that are only text between {% raw %} and {% endraw %}."
)


class Includes(NodeTransformer):
    """Replaces each `{% include %}` of a template with its file, so that the file is frozen."""

    def __init__(self, jinja: Environment, materials: Materials | None) -> None:
        self.texts: list[str] = []
        """The text of the template, and of each file each time that it is included."""
        self._jinja, self._materials = jinja, materials
        self._revision: str | None = None
        """A file from git includes the files of its own revision."""

    def parse(self, source: str, within: Sequence[str] = ()) -> nodes.Template:
        """Return a template's tree with its includes in place. `within` are the files whose includes led here."""
        self.texts.append(source)
        if isinstance(source, FileText):
            within, self._revision = [*within, source.file], source.revision
        try:
            tree = self._jinja.parse(source)
        except TemplateSyntaxError as error:
            where = f"{within[-1]}, line {error.lineno}: " if within else ""
            raise InputError(f"{where}the template is broken ({error.message}). {SYNTAX_CURE}") from None
        if any(map(tree.find, (nodes.Extends, nodes.Import, nodes.FromImport))):
            raise InputError('"extends" and "import" are not supported. Write {% include "..." %}.')
        self.visit(tree, within)
        return tree

    def visit_Include(self, node: nodes.Include, within: Sequence[str]) -> nodes.Node:
        name = node.template.value if isinstance(node.template, nodes.Const) else None
        if self._materials is None:
            raise InputError("this template cannot include a file. Write its text here.")
        if not isinstance(name, str) or not node.with_context:
            raise InputError('an include takes one path in quotes, so that it can be frozen: {% include "a.j2" %}.')
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(within[-1]), name)) if within else name
        file = beside if self._materials.has(material_name(beside, self._revision)) else posixpath.normpath(name)
        if file in within:
            raise InputError(f"{file} includes itself ({' > '.join([*within, file])}). Take that include out.")
        if len(self.texts) > MOST_INCLUDES:
            raise InputError(f"it includes files over {MOST_INCLUDES:,} times. Use fewer.")
        if node.ignore_missing and not self._materials.has(material_name(file, self._revision)):
            return nodes.Scope([], lineno=node.lineno)
        return nodes.Scope(
            self.parse(FileText.read(self._materials, file, self._revision), within).body, lineno=node.lineno
        )
