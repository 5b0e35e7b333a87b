"""Reads tests as data sets ship them, and finds the program in a reply."""
