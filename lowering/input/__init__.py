"""The input phase brings a program to one plain form. Each file is one pass."""
