"""The names by which a raster's dimension of features is known without being told."""

FEATURE_DIMS = ("band", "bands", "channel", "channels", "feature", "features", "variable", "wavelength")
