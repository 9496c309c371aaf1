"""One file or folder for each command. A command imports `tools`, and never another command."""
