"""What `aligned-probing run` shows. The logger plugin beside this package feeds it."""
