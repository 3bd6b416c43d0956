"""Copies of an answer are one answer; retries are not."""
