"""A ratio from ten paired runs, with its 95% interval."""

import math
import statistics

STUDENTS_T_FOR_TEN = 2.26


def ratio_and_interval(logs):
    """From the logarithm of each pair's ratio."""
    mean = statistics.mean(logs)
    margin = STUDENTS_T_FOR_TEN * statistics.stdev(logs) / len(logs) ** 0.5
    return math.exp(mean), math.exp(mean - margin), math.exp(mean + margin)
