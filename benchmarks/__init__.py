"""Speed and scaling measurements. They are no part of the installed package."""
