"""Backward passes, losses and optimiser steps."""

__all__: list[str] = []
