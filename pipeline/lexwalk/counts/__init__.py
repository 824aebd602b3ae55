"""Co-occurrence counts, and the matrices derived from them."""
