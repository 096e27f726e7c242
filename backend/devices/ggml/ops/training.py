"""Backward passes, losses and optimiser steps."""
