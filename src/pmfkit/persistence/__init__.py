"""Model files and checkpoints.

`model_file` saves and loads a model. Loading passes through these modules in order, and saving runs the other way:

    container     the file's bytes, and a plain tree of dicts, lists, numbers, text and arrays
    migrations    the tree of an older format version, and that of the current one
    schema        the tree, and the model's objects. It is written in the terms of `records` and `arrays`
    consistency   the checks that tie one part of a model to another
    packing       the ratings as a file holds them, and `Ratings`

`checkpoints` uses only the container.
"""
