"""Helpers that know nothing about projects or containers."""
