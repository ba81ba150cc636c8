"""What a job does to each chunk of rows.

A step is a pure, picklable function of one chunk, and what it returns merges with what it returned for
another. So the same steps run on threads and on Spark executors, and need only NumPy and Arrow.
"""
