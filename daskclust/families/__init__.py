"""The cluster models. `base.Family` is all that the rest of the package knows of them."""
