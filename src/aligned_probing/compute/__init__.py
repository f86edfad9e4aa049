"""Sample, score, encode and fit: the one path of the Python interface and the stages."""
