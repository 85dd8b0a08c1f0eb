"""A network as a graph of ops, and the passes that turn it into a plan of kernel calls."""
