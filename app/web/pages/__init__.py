"""One router a page. `app/web/site.py` lists them."""
