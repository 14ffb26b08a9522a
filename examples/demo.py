"""From a detector's raw heads to boxes in the picture. No network runs here: the scene and its heads are generated.

Usage: python examples/demo.py [FOLDER]. With a folder, it saves heads.npz and scene.png there, for `detops detect`.
"""

import sys
from pathlib import Path

import numpy as np

import tvm_detops as detops
from tvm_detops.spec.scenes import heads_with_objects

PICTURE_SIZE = (960, 640)
OBJECTS = {"person": (120, 150, 330, 600), "dog": (400, 390, 700, 610), "kite": (690, 50, 840, 190)}

pipeline = detops.load_pipeline(Path(__file__).parent / "pipelines" / "yolo_fastest_xl.toml")
geometry = detops.Geometry.letterbox(PICTURE_SIZE, pipeline.input_size)

# In your program, these come from the inference runtime.
heads = heads_with_objects(
    np.random.default_rng(0),
    shapes=[(1, 255, 10, 10), (1, 255, 20, 20)],
    planes=[(*anchor, head.stride) for head in pipeline.heads for anchor in head.anchors],
    classes=80,
    objects=[
        ((np.reshape(box, (2, 2)) * geometry.scale + geometry.padding).ravel(), pipeline.class_names.index(name))
        for name, box in OBJECTS.items()
    ],
)

[found] = pipeline(*heads, geometry=geometry)
print("A generated scene, with a person, a dog and a kite:")
for box, score, label in zip(found.boxes, found.scores, found.classes, strict=True):
    print(f"  {pipeline.class_names[label]:<7} score {score:.2f}  box {box.round().astype(int)}")

if __name__ == "__main__" and len(sys.argv) > 1:
    from PIL import Image, ImageDraw

    folder, picture = Path(sys.argv[1]), Image.new("RGB", PICTURE_SIZE, "whitesmoke")
    for box in OBJECTS.values():
        ImageDraw.Draw(picture).ellipse(box, "slategray")
    folder.mkdir(parents=True, exist_ok=True)
    picture.save(folder / "scene.png")
    np.savez(folder / "heads.npz", *heads)
