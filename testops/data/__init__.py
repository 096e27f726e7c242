"""Making a case's data: patterns of values, valid blocks, masks and guarded memory."""
