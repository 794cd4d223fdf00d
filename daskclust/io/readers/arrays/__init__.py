"""Read arrays that have no coordinates: NPY, Zarr, HDF5 and AnnData.

A format lists its arrays as `StoredArray` objects, and `plain.open_arrays` does the rest.
"""
