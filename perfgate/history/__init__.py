"""This package finds steps and slow drift over many stored runs."""
