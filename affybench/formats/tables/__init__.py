"""Readers and writers of tables: matrices, sample sheets and two-colour slides."""
