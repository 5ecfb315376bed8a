"""The public classes and functions. They delegate to the layers below."""
