"""Starting timm's train.py on a run."""
