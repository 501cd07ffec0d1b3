"""What networks are built from: layers, attention, the packing of tokens, and dropout."""
