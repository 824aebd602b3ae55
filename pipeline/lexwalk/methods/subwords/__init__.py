"""`--subwords`: a ridge regression of a model's vectors on their words' character n-grams."""
