"""Recognises a study that compares files with their versions in git, when none of those files has changed."""

import posixpath

from equipoise.design.study import Study
from equipoise.errors import listed_in_words
from equipoise.io.files import canonical
from equipoise.io.template_files import FileText
from equipoise.spec.study_file import Arm
from equipoise.tasks.render.templates import Template


def unchanged_reason(study: Study) -> str | None:
    """Return why there is nothing to compare, if the arms differ only in the revisions of files that are the same."""
    arms = list(study.arms.values())
    revisions = {frozenset((key, text.revision) for key, text in _files_of(arm).items()) for arm in arms}
    if study.spec.contract.aa_test or len(arms) < 2 or len(revisions) < len(arms):
        return None
    if len({_without_revisions(study, arm) for arm in arms}) > 1:
        return None
    committed = {f"{text.file} is unchanged from {text.revision}" for arm in arms for text in _committed(arm)}
    return f"{listed_in_words(sorted(committed))}, and the arms differ in nothing else. So nothing is sent."


def _files_of(arm: Arm) -> dict[str, FileText]:
    """Return the arm's values that were read from files."""
    return {key: value for key, value in arm.values.items() if isinstance(value, FileText)}


def _committed(arm: Arm) -> list[FileText]:
    """Return the arm's files that were read from git."""
    return [text for text in _files_of(arm).values() if text.revision]


def _without_revisions(study: Study, arm: Arm) -> str:
    """Return an arm's settings, with each file as its path and its text, that of the files it includes too."""
    files = {
        key: [posixpath.normpath(text.file), str(text), Template(text, key, study.materials).source]
        for key, text in _files_of(arm).items()
    }
    return canonical(arm.model_dump(mode="json") | files)
