"""A ratio from paired runs, with its 95% interval."""

import math
import statistics

# By the number of pairs.
STUDENTS_T = {6: 2.57, 10: 2.26, 30: 2.05}


def ratio_and_interval(logs):
    """From the logarithm of each pair's ratio."""
    mean = statistics.mean(logs)
    margin = STUDENTS_T[len(logs)] * statistics.stdev(logs) / len(logs) ** 0.5
    return math.exp(mean), math.exp(mean - margin), math.exp(mean + margin)
