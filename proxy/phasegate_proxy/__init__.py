"""The data plane: accepts requests, runs their pipelines and relays them."""
