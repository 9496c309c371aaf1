"""Publishing a model, as a folder and on the Hugging Face Hub."""
