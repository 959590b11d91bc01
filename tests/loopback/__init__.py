"""Tests that need real workers and the real gateway, as processes on loopback. No Kubernetes."""
