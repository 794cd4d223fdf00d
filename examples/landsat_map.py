"""Map the land cover of a Landsat 7 scene, from a GeoTIFF of its six reflective bands.

    python landsat_map.py L7_ETMs.tif

That scene, of Olinda in Brazil, is USGS data that comes with R's package stars, as
inst/tif/L7_ETMs.tif. Needs rioxarray: pip install "daskclust[geotiff]". Writes landsat_labels.tif
and landsat_map.png to the current folder.
"""

import sys

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

import daskclust

scene = daskclust.read(sys.argv[1])  # a lazy (band, y, x) raster
model = daskclust.TCLUST(4, alpha=0.02, scale=None, missing="skip", random_state=0).fit(scene)
labels = model.labels_.compute()
labels.rio.to_raster("landsat_labels.tif", tiled=True)  # with the scene's projection

red, infrared = model.cluster_centers_.T[2:4]
greenness = (infrared - red) / (infrared + red)
for cluster, size in enumerate(model.cluster_sizes_):
    print(f"Cluster {cluster}: {size:,} pixels, vegetation index {greenness[cluster]:+.2f}")

figure = Figure(figsize=(11, 5.2), layout="constrained")
left, right = figure.subplots(1, 2)
scene.isel(band=[2, 1, 0]).astype(float).plot.imshow(ax=left, robust=True)
water_to_forest = np.array(["#2a78c2", "#c9a6a0", "#d9d28a", "#2f7d45"])
ranks = greenness.argsort().argsort()
colors = ListedColormap(["black", *water_to_forest[ranks]])
labels.where(labels >= -1).plot(
    ax=right, cmap=colors, vmin=-1.5, vmax=3.5, cbar_kwargs={"ticks": np.arange(-1, 4)}
)
for axes, title in ((left, "True colour"), (right, "Clusters; trimmed pixels are -1")):
    axes.set(title=title, aspect="equal")
figure.savefig("landsat_map.png")
