"""Providers' batch APIs. They send and read, and neither store nor wait."""
