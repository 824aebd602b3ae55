"""The stage graph: keys, building, repair and cost estimates."""
