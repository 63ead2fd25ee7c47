"""Data sets and their arrays: the registry, designs, layouts, downloads and the simulator."""
