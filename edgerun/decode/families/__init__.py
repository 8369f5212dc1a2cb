"""A file or folder for each family of networks. Each has a `FAMILY`, and is found by that."""
