"""Virtual time and the one source of randomness. Everything that happens is an event on this heap."""

import heapq
from random import Random

FAR_MS = 10**9
"""A time that the simulation never reaches, so that no deadline can pass for progress."""


class Violation(AssertionError):
    pass


def require(condition, message):
    if not condition:
        raise Violation(message)


class Clock:
    def __init__(self, seed):
        self.now, self.heap, self.count = 1000, [], 0
        self.random = Random(seed).random
        self.fault_rate = self.pick((0, 0.01, 0.03, 0.06, 0.12))

    def pick(self, options):
        return options[int(self.random() * len(options))]

    def between(self, low, high):
        return low + int(self.random() * (high - low + 1))

    def chance(self, probability):
        return self.random() < probability

    def fault(self, weight=1.0):
        return self.random() < self.fault_rate * weight

    def after(self, delay_ms, function, *arguments):
        self.count += 1
        heapq.heappush(self.heap, (self.now + delay_ms, self.count, function, arguments))

    def soon(self, function, *arguments):
        """One hop, which a fault makes slow enough to arrive after recovery."""
        self.after(int(self.random() * (8000 if self.fault() else 20)), function, *arguments)

    def run(self, until_ms=FAR_MS, max_events=20_000):
        heap = self.heap
        while heap and heap[0][0] < until_ms:
            max_events -= 1
            require(max_events, "no progress: the system never comes to rest")
            self.now, _, function, arguments = heapq.heappop(heap)
            function(*arguments)
