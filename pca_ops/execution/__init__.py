"""Running a step over rows: on threads with a spool, or on the executors of a cluster. It knows no SQL or maths."""
