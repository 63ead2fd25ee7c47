def background(pm):
    return pm + 16
