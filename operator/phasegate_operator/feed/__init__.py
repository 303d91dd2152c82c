"""The connections to proxies: configuration goes down, and answers come back."""
