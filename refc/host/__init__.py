"""The services that the host gives to a program on any target. They import no compiler."""
