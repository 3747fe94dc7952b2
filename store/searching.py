"""Free-text search. Texts are folded here, since the databases know only ASCII's cases for sure."""

import unicodedata

from sqlalchemy import ColumnElement, SQLColumnExpression, and_, or_


def folded(*texts: str | None) -> str:
    """What is stored beside a row's names, to be searched."""
    return unicodedata.normalize("NFKC", " ".join(filter(None, texts))).casefold()


def has_words(
    query: str, text: SQLColumnExpression[str], *ids: SQLColumnExpression[str]
) -> ColumnElement[bool]:
    """Every word is part of the folded text, or the start of one of the ids."""

    def has(word: str) -> ColumnElement[bool]:
        starts = (each.startswith(word, autoescape=True) for each in ids)
        return or_(text.contains(word, autoescape=True), *starts)

    return and_(*map(has, folded(query).split() or [""]))
