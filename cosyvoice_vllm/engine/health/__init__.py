"""Notices stuck stages and idle callers, and reports on requests."""
