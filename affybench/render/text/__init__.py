"""Text documents: the terminal summary, the regression report and the methods text."""
