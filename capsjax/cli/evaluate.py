"""Score a trained model on a test set."""

import argparse

import capsjax


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run folder")
    parser.add_argument("--data", help="as for train (default: the data of the run)")


def run(options: argparse.Namespace) -> None:
    from capsjax.data.sources import load_dataset

    model = capsjax.load(options.run)
    data = model.config.data
    dataset = load_dataset(options.data or data.source, data.mixed_image_size).with_test_split()
    images, labels = dataset.test_split_for(model.class_names)
    if "train" in dataset.splits and dataset.notes:
        print(*dataset.notes, sep="\n")
    correct = (model.predict(images).argmax(-1) == labels).sum()
    print(f"Test accuracy {correct / len(labels):.2%} ({correct:,} of {len(labels):,}).")
