"""What a case is: its parameters, its operands' layouts, and the record of its op."""
