"""The sizes by which readers cut their input into chunks.

They never depend on the machine, because a checkpoint must meet the same chunks on every run.
"""

# A chunk takes about this much memory. Under 32 MiB, glibc hands one chunk's memory to the next;
# above it, every page is mapped and zeroed anew.
CHUNK_BYTES = 32_000_000
# A stored block up to this size is one chunk, since each piece of it would decode it again.
WHOLE_BLOCK_BYTES = 96 * 2**20
# The lengths of vectors and of text are taken from this many rows at the top of a file.
FIRST_ROWS = 1024
# This many files are looked at side by side, since each look at a remote one waits for a request.
FILES_AT_ONCE = 8
