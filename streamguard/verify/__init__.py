"""The three checks of a store or a certified training set."""
