"""pca-ops beside its peers, on synthetic data. docs/performance.md gives the method and the figures."""
