"""Simulated replies with a known difference between the arms of `write_study`."""

import re

import equipoise


def number_of(call):
    return int(re.search(r"\d+", call.text)[0])


def changing(gains=(), losses=()):
    """Every reply is right, but for the control's to `gains` and the treatment's to `losses`."""
    return lambda call: "no" if number_of(call) in (losses if "HINT" in call.text else gains) else "yes"


def faults_of(folder):
    """What verification finds wrong, or cannot check."""
    found = equipoise.verify(folder)
    return found["mismatches"] + found["unchecked"]
