from vastpca.formats.containers.dense import open_converted  # noqa: F401
