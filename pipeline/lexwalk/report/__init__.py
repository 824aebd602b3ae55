"""`lexwalk report`: a comparison of a run's models, as a page, figures and tables."""
