"""A blur in chunks, with the halo taken from its subscripts. It needs the extra `dask`."""

import dask.array as da
import numpy as np

import polyacc.dask


@polyacc.jit
def blur(image, out):
    rows = (image[:-2] + image[1:-1] + image[2:]) / 3
    out[1:-1, 1:-1] = (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) / 3


image = da.random.default_rng(0).random((600, 800), chunks=(200, 400))
blurred = polyacc.dask.map_blocks(blur, image, da.zeros_like(image)).compute()

whole = np.zeros(image.shape)
blur.py_func(image.compute(), whole)
np.testing.assert_allclose(blurred, whole)
print("the blur in chunks agrees with NumPy's on the whole image")
