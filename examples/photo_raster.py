"""Reduce a photograph to eight colours, treating its pixels as a chunked raster.

Needs xarray: pip install "daskclust[raster]". Writes photo_raster.png to the current folder.
"""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from sklearn.datasets import load_sample_image

import daskclust

pixels = load_sample_image("china.jpg")
coords = {
    "y": np.arange(pixels.shape[0]),
    "x": np.arange(pixels.shape[1]),
    "band": ["red", "green", "blue"],
}
photo = xr.DataArray(pixels, coords).chunk(y=256, x=256)

model = daskclust.KMeans(8, random_state=0).fit(photo)
labels = model.labels_  # a lazy (y, x) raster, with the photograph's coordinates
reduced = model.cluster_centers_[labels.values]

explained = 1 - ((pixels - reduced) ** 2).mean() / pixels.var()
print(f"Labels: {dict(labels.sizes)}")
print(f"Eight colours keep {explained:.1%} of the variance.")

figure = Figure(figsize=(12, 4.3), layout="constrained")
left, right = figure.subplots(1, 2)
for axes, image, title in ((left, pixels, "Photo"), (right, reduced, "8 colours")):
    axes.imshow(image / 255)
    axes.set_title(title)
    axes.set_axis_off()
figure.savefig("photo_raster.png")
