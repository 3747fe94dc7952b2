"""The worst and a typical evaluation sample, as people can look at them and listen to them."""
