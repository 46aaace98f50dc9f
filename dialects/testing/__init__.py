"""The ops that only test files hold."""
