"""Samplers that both engines share."""
