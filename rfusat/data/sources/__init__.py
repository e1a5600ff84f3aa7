"""Getting at the files of a dataset: by name, out of archives, and past damage."""
