"""A classifier from the frozen features of a pretrained model."""
