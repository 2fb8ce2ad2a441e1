"""Size limits for Compose files, far above real use. docs/reference/file.md lists them."""

FILE_BYTES = 8 * 2**20
FILES = 500
DEPTH = 64
VALUES = 1_000_000
CHARACTERS = 64 * 2**20
VALUE_CHARACTERS = 2**20
REPLICAS = 1000
MESSAGES = 100
