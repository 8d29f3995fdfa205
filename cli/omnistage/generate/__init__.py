"""`omnistage generate`: an ordinary HTTP client that turns a file of prompts into a folder of outputs."""
