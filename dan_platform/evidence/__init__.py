"""Reads what the method rests on from the warehouse. It sees no text, and needs no vault key."""
