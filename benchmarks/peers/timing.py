"""Timing shared by subgcon's side and the peers', which run in environments of their own."""

import json
import statistics
import sys
import time


def per_second(step, items, seconds=1.5):
    """The median rate over three windows, after a warm-up."""
    for _ in range(2):
        step()
    rates = []
    for _ in range(3):
        began, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - began) < seconds / 3:
            step()
            count += 1
        rates.append(count * items / elapsed)
    return round(statistics.median(rates))


def seconds_of(work):
    began = time.perf_counter()
    work()
    return round(time.perf_counter() - began, 2)


def serve(**tasks):
    """Run `SCRIPT TASK SETTINGS_AS_JSON` and print its result as the last line."""
    print(json.dumps(tasks[sys.argv[1]](**json.loads(sys.argv[2]))))
