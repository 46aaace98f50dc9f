"""This package defines the ops that only test files hold."""
