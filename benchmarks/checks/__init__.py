"""Statistical checks too long for `make test`. `make checks` runs them."""
