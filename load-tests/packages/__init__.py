"""Tests of each way to install Segue. `make test-packages` runs them."""
