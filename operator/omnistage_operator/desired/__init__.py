"""What a spec asks for: its revision, the ways to group its stages into pods, and how many of each."""
