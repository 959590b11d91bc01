"""Tests that need a release's files, from the images that `make images` builds. No cluster."""
