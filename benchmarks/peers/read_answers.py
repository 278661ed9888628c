"""Reads the replies on standard input with Math-Verify and with lm-eval's flexible filters. Prints JSON."""

import json
import sys
import time

from lm_eval.filters.extraction import MultiChoiceRegexFilter, RegexFilter
from math_verify import StringExtractionConfig, parse, verify

# The settings of lm-eval's own gsm8k and gpqa tasks.
NUMBER = RegexFilter(r"(-?[$0-9.,]{2,})|(-?[0-9]+)", group_select=-1)
CHOICE = MultiChoiceRegexFilter(r"(\([A-Z]\))", group_select=-1, ignore_case=True, ignore_punctuation=True)


def by_math_verify(row):
    if row["kind"] == "choice":
        parsed = parse(row["reply"], [StringExtractionConfig(strings=tuple(row["choices"]))])
        return bool(parsed) and str(parsed[0]).upper() == row["reading"]
    return verify(parse(row["reading"]), parse(row["reply"]))


def by_lm_eval(row):
    if row["kind"] == "choice":
        # The options' texts are not in the data, so the filter has their letters alone.
        [[extracted]] = CHOICE.apply([[row["reply"]]], [{"choices": [f"({letter})" for letter in row["choices"]]}])
        return extracted == f"({row['reading']})"
    [[extracted]] = NUMBER.apply([[row["reply"]]], [{}])
    try:  # By value, which is kinder than the task's own comparison of texts.
        return float(extracted.replace(",", "").replace("$", "").rstrip(".")) == float(row["reading"])
    except ValueError:
        return False


rows, results = json.load(sys.stdin), {}
for name, agrees in (("Math-Verify", by_math_verify), ("lm-eval", by_lm_eval)):
    began = time.process_time()
    results[name] = [sum(map(agrees, rows)), time.process_time() - began]
print(json.dumps(results))
