"""`refc explore`: one HTML page that shows a program at each step of its compile."""
