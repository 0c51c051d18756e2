"""One job, seen from outside its workers: starts them, times them out, and stores their rows."""
