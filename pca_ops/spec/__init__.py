"""What a caller gives a job and gets back: arguments, results and errors. It needs the standard library only."""
