"""Turns the trials that another tool recorded into the same facts as a run of our own."""
