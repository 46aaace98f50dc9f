"""What a program may ask of the host. Every target shares it, and it imports no compiler."""
