"""The kinds of `[score]`, one to a file. Importing a kind's class here offers it to study files."""

from equipoise.scoring.scorers.base import NO_ANSWER as NO_ANSWER
from equipoise.scoring.scorers.base import SCORER_FAILED as SCORER_FAILED
from equipoise.scoring.scorers.base import SHARED_KEYS as SHARED_KEYS
from equipoise.scoring.scorers.base import AnyScorer as AnyScorer
from equipoise.scoring.scorers.base import Scorer as Scorer
from equipoise.scoring.scorers.base import table_of as table_of
from equipoise.scoring.scorers.choice import Choice as Choice
from equipoise.scoring.scorers.code import Code as Code
from equipoise.scoring.scorers.contains import Contains as Contains
from equipoise.scoring.scorers.exact import Exact as Exact
from equipoise.scoring.scorers.json_field import JsonField as JsonField
from equipoise.scoring.scorers.judge import Judge as Judge
from equipoise.scoring.scorers.math import Math as Math
from equipoise.scoring.scorers.number import Number as Number
from equipoise.scoring.scorers.pairwise import Pairwise as Pairwise
from equipoise.scoring.scorers.probability import Probability as Probability
from equipoise.scoring.scorers.python import Python as Python
from equipoise.scoring.scorers.regex import Regex as Regex
from equipoise.scoring.scorers.rubric import Rubric as Rubric
from equipoise.scoring.scorers.tool_call import ToolCalls as ToolCalls
from equipoise.scoring.scorers.value import Value as Value
