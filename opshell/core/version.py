"""The version of opshell."""

VERSION = "0.1.0"
