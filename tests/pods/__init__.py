"""Tests that need real pods, on a local Kubernetes with our images."""
