"""SSH connections, and the commands and streams that use them."""
