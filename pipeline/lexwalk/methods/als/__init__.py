"""`lexvec-als`: LexVec's loss without sampling, minimised by alternating least squares."""
