"""This is a package so that the Ray cluster, a fixture of package scope, stops when these tests end."""
