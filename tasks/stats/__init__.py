"""Exact tests on a polars or pandas frame of outcomes. They work alone, in a notebook."""

from equipoise.tasks.stats.holm import holm
from equipoise.tasks.stats.paired import sign_flip
from equipoise.tasks.stats.result import Estimate, TestResult
from equipoise.tasks.stats.stratified import stratified_permutation
from equipoise.tasks.stats.supporting import attrition_bounds

__all__ = ["Estimate", "TestResult", "attrition_bounds", "holm", "sign_flip", "stratified_permutation"]
