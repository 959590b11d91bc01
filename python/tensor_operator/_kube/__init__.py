"""Kubernetes' API, through its official client: managing clusters, and reading their Secrets."""
