"""Turn paths, folders, patterns and URLs into a list of files of one format."""
