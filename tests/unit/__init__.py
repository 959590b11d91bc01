"""Tests that need nothing but the built programs: no server, no worker and no cluster."""
