"""The release's version. The package's metadata is built from this line."""

VERSION = "0.2.1"
