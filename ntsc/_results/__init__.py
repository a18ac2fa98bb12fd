"""What is stored in an AnnData, and how earlier formats are read."""
