"""Rulebook 2: rulebook 1, with its corrections."""

from dataclasses import replace

from equipoise.rulebooks import one

RULEBOOK = replace(one.RULEBOOK, number=2)
