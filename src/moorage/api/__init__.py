"""The terms that node and controller share: names, class parameters and the rule of capacity."""
