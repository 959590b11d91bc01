"""Tests that need a real API server with our CRDs, but neither the operator nor any image."""
