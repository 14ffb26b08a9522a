"""From a picture to faces and their keypoints: LiteRT runs the network, and one call does the rest.

Usage: python examples/face/detect.py MODEL.tflite PICTURE

It needs `pip install ai-edge-litert pillow`. make_sample.py, beside this file, fetches the model.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray
from PIL import Image, ImageOps

import tvm_detops as detops

PIPELINE = Path(__file__).with_name("pipeline.toml")
INPUT_SIZE = (128, 128)


def run_network(model: Path, picture_file: Path) -> tuple[list[NDArray[Any]], detops.Geometry]:
    """The raw heads, and how the picture was fitted to the input."""
    picture = ImageOps.exif_transpose(Image.open(picture_file)).convert("RGB")
    geometry = detops.Geometry.letterbox(picture.size, INPUT_SIZE)
    canvas = Image.new("RGB", INPUT_SIZE)
    canvas.paste(picture.resize(geometry.resized_size, Image.Resampling.BILINEAR), geometry.offset)

    network = Interpreter(str(model))
    network.allocate_tensors()
    network.set_tensor(network.get_input_details()[0]["index"], np.asarray(canvas, np.float32)[None] / 127.5 - 1)
    network.invoke()
    return [network.get_tensor(output["index"]) for output in network.get_output_details()], geometry


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    heads, geometry = run_network(Path(sys.argv[1]), Path(sys.argv[2]))
    [found] = detops.load_pipeline(PIPELINE)(*heads, geometry=geometry)
    print(found)
    print("keypoints:", found.keypoints.round().astype(int).tolist())
