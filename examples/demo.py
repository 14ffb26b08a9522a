"""From a real detector's raw heads to a face and its keypoints, in the picture's pixels.

The heads are stored, so no inference runtime is needed. face/detect.py also runs the network.
"""

from pathlib import Path

import numpy as np

import tvm_detops as detops

SAMPLE = Path(__file__).parent / "face"
PICTURE_SIZE = (512, 320)  # of astronaut.jpg

pipeline = detops.load_pipeline(SAMPLE / "pipeline.toml")
geometry = detops.Geometry.letterbox(PICTURE_SIZE, pipeline.input_size)
with np.load(SAMPLE / "heads.npz") as heads:
    [found] = pipeline(heads["regressors"], heads["logits"], geometry=geometry)

print(found)
names = ("right eye", "left eye", "nose", "mouth", "right ear", "left ear")
for name, (x, y) in zip(names, found.keypoints[0], strict=True):
    print(f"{name:<9}  x {x:.0f}  y {y:.0f}")
