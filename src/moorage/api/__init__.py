"""What the node and the controller agree on: names, class parameters and the rule of capacity."""
