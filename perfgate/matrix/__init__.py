"""This package reads matrix.yaml and machine files, checks them, and builds a Plan."""
