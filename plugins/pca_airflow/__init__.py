def get_provider_info() -> dict[str, str]:
    return {"package-name": "pca-ops", "name": "pca-ops", "description": "PCA"}
