"""Paths and URLs, folders on disks and object stores, and retries."""
