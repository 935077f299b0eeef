"""What is computed: formulas, loop nests and products, and the table from op to lowering."""
