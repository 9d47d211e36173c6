"""What both halves share: priors, tables, random streams, chunked work and files."""
