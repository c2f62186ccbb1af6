from vastpca.formats.objects import open_object as open_anndata_object  # noqa: F401
