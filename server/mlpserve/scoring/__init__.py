"""Running a bundle on frames and files, and scoring its answers."""
