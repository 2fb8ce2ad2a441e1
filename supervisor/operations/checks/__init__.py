"""Checks that commands share. They refuse or warn before anything is changed."""
