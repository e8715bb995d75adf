"""The switchback, which gates stacks that cannot coexist by changing a node back and forth."""
