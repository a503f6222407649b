"""Prepares the benchmark tables that PyPI packages hold: make bench-data"""
