"""Analyses answer questions about the IR for passes and schedules, and change nothing."""
