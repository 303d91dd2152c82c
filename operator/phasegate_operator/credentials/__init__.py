"""The release's certificates, tokens and passwords."""
