"""Readers and writers of the file formats of microarray data."""
