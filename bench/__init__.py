"""Benchmarks of Phasegate beside other proxies."""
