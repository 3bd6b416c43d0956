"""One module per stage of dvc.yaml. Each reads params.yaml, calls the library and writes its outputs."""
