"""The data sets that have a name: generated, published, or prepared by TFDS."""
