"""Compiled code that releases the GIL: one chunk in, small arrays out. Nothing here knows Dask.

Where things are
----------------
A family of clusters offers its models as a `Scorer`, which assigns rows to clusters and sums them.

===========================  =====================================================================
`scorer`                     The interface of every scorer
`tiles`                      k-means and full covariances: `layout`, `assign` and `accumulate`
`screened`                   k-means with many centres: `nearest`, `screen` and `screen_bounds`
`one_row`                    The nearest centres of a single row
`sparse`, `hartigan`         k-means on sparse rows, and the sweeps of its search
`tables`                     The base class of the scorers in the next four lines
`tied`, `factors`            One shared covariance; diagonal and low-rank covariances
`missing_cells`              Rows with missing cells, and k-means on them
`marginals`                  Gaussians on such rows: `marginal_system` and `marginal_sums`
`categories`                 Columns that hold categories
`diagonal_screen`            The best of many round or diagonal clusters, by bounds in float32
`row_groups`                 Rows dealt out by a label, and their results put together again
`tile_table`, `decide`       From a tile's losses to its labels and shares
`band`, `cut`, `boundary`    Trimming a chunk; trimming rows in memory; rows near a boundary
`estimates`, `clipping`      Means and covariances from sums; the constraint on eigenvalues
`whitening`, `seeding`       Inverse Cholesky factors; greedy k-means++ in memory
`partition`, `candidates`    The search for many centres
`graphs`                     The search with no k
`bins`                       Histograms of new rows, for the notes on drift
`hashing`                    Checksums, and the random number of a row
`simd`, `simd_bytes`         Vector operations, which `simd_ir` helps to write
`tile_math`                  Operations on a tile that several scorers share
`jit`                        How kernels are compiled and cached
===========================  =====================================================================

Words
-----
Shapes use m for models, n for rows, k for clusters and p for columns. The indices i, j and d stand
for a row, a cluster and a column.

loss
    How badly a cluster fits a row. A row's *score* is minus its least loss.
margin
    The second least loss of a row, minus the least.
residual
    A row minus a centre.
strip
    Rows that are handled together, because they fit in the cache.
tile
    As many rows as a wide vector has lanes, transposed so that each column is one vector.
slab
    Up to 128 columns of a tile.

Habits that keep the loops fast
-------------------------------
- Kernels allocate nothing. The caller passes the results and the *workspace* in as arrays, and an
  empty array stands for a result that is not wanted.
- An index is cast to an unsigned type where Numba would otherwise test it for being negative.
- A short loop over columns is written with `while` and `advance`, so that it is not unrolled.
- Four running sums are written out side by side. They stay in registers, and none waits for
  another.
- A test that the processor could not predict is added to a count, in place of an `if`. A list is
  then built by always writing to its end, and lengthening it only if the test holds.
"""
