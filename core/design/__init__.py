"""The study resolved: arms, seats, stages, measures and waves."""
