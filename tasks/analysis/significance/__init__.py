"""The statistical tests that a contrast can register. A new one is a subclass of `Test`, and a line in `TESTS`."""

from equipoise.tasks.analysis.significance.base import Test
from equipoise.tasks.analysis.significance.sign_flip import SignFlip
from equipoise.tasks.analysis.significance.stratified import StratifiedPermutation

__all__ = ["TESTS", "Test"]

TESTS: dict[str, type[Test]] = {
    "sign_flip": SignFlip,
    "stratified_permutation": StratifiedPermutation,
}
