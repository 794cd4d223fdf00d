"""Time each public call and each command beside its peer, at a small and a large size.

Run it as ``python -m benchmarks.calls``, or with some words that the wanted rows contain. Calls are
warm, run on one thread, take turns with their peer, and are timed by the processor. A command and
its peer are each a new process. The peer of `nearest_clusters` is faiss; without it, those rows
have no ratio.
"""
