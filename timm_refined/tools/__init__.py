"""What the commands share. The plugin needs none of it."""
