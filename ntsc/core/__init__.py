"""The method's arithmetic, on arrays and tensors. Nothing here knows AnnData."""
