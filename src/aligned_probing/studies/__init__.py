"""Studies beyond probing, a folder each."""
