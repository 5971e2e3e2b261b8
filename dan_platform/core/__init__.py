"""The method, as pure functions of `Evidence`. Nothing here can reach a table, a text or the clock.

Read it in this order: evidence, counting, pairing, rows, planner, reasons, decision. The rest build on those.
"""
