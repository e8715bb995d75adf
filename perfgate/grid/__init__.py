"""The grid shows what is known of each stack on each SKU, from the kept results."""
