"""`to_float16`: measuring, choosing what stays, and judging the result."""
