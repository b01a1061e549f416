"""`rotdet.evaluate`, and the ways to show and save what it returns."""
