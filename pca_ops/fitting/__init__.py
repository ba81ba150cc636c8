"""From rows to a fitted model, with no database in sight.

`passes` reads the rows into a summary; `model` decomposes it; `calibration` sets its limits and its drift
baseline from the sample.
"""
