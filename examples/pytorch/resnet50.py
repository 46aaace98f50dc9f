"""Names what a picture shows, with ResNet-50."""

import argparse

from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageClassification

import refc

NAME = "microsoft/resnet-50"


def pixels_of(path=None, name=NAME):
    if path is None:
        from sklearn.datasets import load_sample_image

        image = Image.fromarray(load_sample_image("flower.jpg"))
    else:
        image = Image.open(path).convert("RGB")
    return AutoImageProcessor.from_pretrained(name)(image, return_tensors="pt").pixel_values


def load(name=NAME):
    return AutoModelForImageClassification.from_pretrained(name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", help="default: scikit-learn's photo of a flower")
    parser.add_argument("--model", default=NAME, help="a name on Hugging Face, or a folder")
    parser.add_argument("--target", default="cpu")
    flags = parser.parse_args()

    model = load(flags.model)
    classify = refc.jit(model, target=flags.target, pack_weights=True)
    best = classify(pixels_of(flags.picture, flags.model)).logits[0].softmax(0).topk(3)
    for share, label in zip(best.values.tolist(), best.indices.tolist(), strict=True):
        print(f"{share:6.1%}  {model.config.id2label[label]}")


if __name__ == "__main__":
    main()
