"""One adapter for each trainer. Importing one needs no other trainer."""
