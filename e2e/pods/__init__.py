"""Tests of the image and the chart, with real pods."""
