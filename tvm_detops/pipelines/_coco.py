"""COCO's classes. Its category ids run from 1 to 90, and ten of them are not used."""

UNNAMED = "???"

_NAMES = """person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant, ???,
stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, ???, backpack,
umbrella, ???, ???, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove,
skateboard, surfboard, tennis racket, bottle, ???, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich,
orange, broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed, ???, dining table, ???, ???,
toilet, ???, tv, laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink, refrigerator, ???, book,
clock, vase, scissors, teddy bear, hair drier, toothbrush"""
_WITH_GAPS = tuple(name.strip() for name in _NAMES.split(","))

CATEGORY_IDS = {
    "coco": tuple(number for number, name in enumerate(_WITH_GAPS, 1) if name != UNNAMED),
    "coco90": tuple(range(1, len(_WITH_GAPS) + 1)),
}
NAME_LISTS = {key: tuple(_WITH_GAPS[number - 1] for number in numbers) for key, numbers in CATEGORY_IDS.items()}
