"""Which photos a folder holds, their checks, which of them look alike, and which a model has trained on."""
