"""Brings a program to one spelling."""
