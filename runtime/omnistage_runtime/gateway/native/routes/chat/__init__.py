"""Chat completions in the native gateway. Text completions share their sampling and their answers."""
