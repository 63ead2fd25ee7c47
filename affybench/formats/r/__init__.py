"""A reader of serialised R objects that does not require R."""
