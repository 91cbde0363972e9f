"""The contracts that every other package shares, and the package's version."""

__version__ = "0.5.0"
# Part of a local model's identity. Raise it when replies change in a way that `would_correct`
# can't tell, since every saved one is then asked for again.
REPLIES_VERSION = "0.5.0"
