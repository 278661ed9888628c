"""Sandboxed templates. A missing field is an error, and a value is never read as a template."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from jinja2 import TemplateSyntaxError, meta, nodes

from equipoise.design.study import Study
from equipoise.errors import InputError, describe, suggest
from equipoise.io.fields import Fields, fold, root_of
from equipoise.io.materials import Materials
from equipoise.io.study_file import STUDY_FILE
from equipoise.scoring.options import lettered
from equipoise.tasks.render.cells import for_template
from equipoise.tasks.render.includes import SYNTAX_CURE, Includes
from equipoise.tasks.render.sandbox import Sandbox
from equipoise.units.rows import Item

_JINJA = Sandbox()
_JINJA.filters["lettered"] = lettered
_GLOBALS = _JINJA.functions


class Template:
    """A template from the study file. `place` is its key there, for messages. Includes come from `materials`."""

    def __init__(self, source: str, place: str, materials: Materials | None = None) -> None:
        self.place = f"{STUDY_FILE}: {place}"
        self._plain = None if "{" in source else str(source)
        includes = Includes(_JINJA, materials)
        try:
            tree = includes.parse(source)
            self._template = _JINJA.build(tree)
            self.names = frozenset(meta.find_undeclared_variables(tree))
        except (TemplateSyntaxError, RecursionError, SyntaxError) as error:
            raise InputError(f"{self.place}: the template is broken ({error}). {SYNTAX_CURE}") from None
        except InputError as error:
            raise InputError(f"{self.place}: {error}") from None
        self.source = "".join(includes.texts)
        """The template's source, followed by that of each file that it includes."""
        self.filters = {node.name for node in tree.find_all(nodes.Filter)}
        self.printed = self.names & {
            name.name for output in tree.find_all(nodes.Output) for name in output.find_all(nodes.Name)
        }
        """The names whose values the template prints, and does not only test."""
        self.text = "".join(node.data for node in tree.find_all(nodes.TemplateData))
        """The template's fixed text, outside its tags."""

    def faults(self, known: Iterable[str]) -> list[str]:
        """Return a fault for each name that the template uses and that is not among those known."""
        known = list(known)
        folded = {*map(fold, known), *_GLOBALS}
        lacking = sorted(name for name in self.names if fold(name) not in folded)
        return [f'{self.place}: there is no field "{name}". {suggest(name, known)}' for name in lacking]

    def render(self, *scopes: Mapping[str, Any], item: str = "") -> str:
        """Fill the template. Of several scopes, the first that has a name gives its value."""
        if self._plain is not None:
            return self._plain
        values = {}
        for name in self.names:
            for scope in (*scopes, _GLOBALS):
                value = scope.get(name, _ABSENT)
                if value is not _ABSENT:
                    values[name] = for_template(value)
                    break
        try:
            return _JINJA.fill(self._template, values)
        except Exception as error:  # A template can raise whatever its expressions can.
            where = f' for the item "{item}"' if item else ""
            raise InputError(
                f"{self.place}: it fails{where} ({describe(error)}). Fix the template or the item."
            ) from None


_ABSENT = object()


class Templates:
    """Compiles an adapter's templates, and gathers all of their faults."""

    def __init__(self, study: Study) -> None:
        self.fields = list(dict.fromkeys(name for item in study.items.values() for name in item.fields))
        self.faults: list[str] = []
        self._arms, self._compiled = study.arms, study.templates
        self._materials, self._whole = study.materials, True

    def compile(self, source: str, place: str, known: Iterable[str], needs: Iterable[str] = ()) -> Template:
        """Compile a template that may use the `known` names and must use `needs`. A broken one comes back blank."""
        try:
            template = Template(source, place, self._materials)
        except InputError as error:
            self.faults += error.problems
            self._whole = False
            return Template("", place)
        self._compiled[template.place] = template
        self.faults += template.faults(known)
        unseen = [name for name in needs if not {fold(name), root_of(name)} & set(map(fold, template.names))]
        self.faults += [f'{template.place}: the model would not see "{key}". Add {{{{ {key} }}}}.' for key in unseen]
        return template

    @property
    def arm_keys(self) -> list[str]:
        """The keys that any arm gives a value for."""
        return sorted({key for arm in self._arms.values() for key in arm.values})

    def arm_values(
        self, arms: Iterable[str], users: Iterable[Template], besides: Sequence[str] = ()
    ) -> Callable[[str, Item], Fields]:
        """Return the function that gives an arm's values for an item.

        A fault is recorded for each key that the templates in `users` need and an arm lacks, and for each that they do
        not use. `besides` names the keys that the adapter reads itself.
        """
        used = {fold(name) for template in users for name in template.names}
        compiled: dict[str, dict[str, Any]] = {
            arm: {key: value for key, value in self._arms[arm].values.items() if key not in besides} for arm in arms
        }
        for arm, values in compiled.items():
            place = f"{STUDY_FILE}: arms.{arm}"
            for key, value in values.items():
                if isinstance(value, str):
                    values[key] = self.compile(value, f"arms.{arm}.{key}", self.fields)
                if self._whole and fold(key) not in used:
                    cure = suggest(key, [*sorted(used), *besides, "params", "seat", "lora"])
                    self.faults.append(f"{place}.{key}: unknown key, which no template uses. {cure}")
            for key in sorted(used & set(map(fold, self.arm_keys)) - {*map(fold, values), *map(fold, self.fields)}):
                self.faults.append(f'{place}: a template uses "{key}", which this arm lacks. Add {key} = "".')

        def values_for(arm: str, item: Item) -> Fields:
            return Fields(
                (key, value.render(item.fields, item=item.id) if isinstance(value, Template) else value)
                for key, value in compiled[arm].items()
            )

        return values_for
