"""The scan, and the one fitting loop with the rows on which it steps: in memory, by passes or by leaps."""
