"""What would break a program that was written against an earlier release.

An interface is a table from places to facts. A place is a path of words, such as a command and
its flag, or a route and a field of its answer. Adding to the table is free, unless the addition
must be given.
"""

import math

_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


def breaks(then, now):
    found = [f"{place} is gone" for place in then if place not in now]
    for place, facts in now.items():
        if place in then:
            found += (f"{place}: {change}" for change in _changes(then[place], facts))
        elif facts.get("required") and place.rpartition(" ")[0] in then:
            found.append(f"{place} is new, and required")
    return found


def _changes(then, now):
    for fact in sorted({*then, *now}):
        old, new = then.get(fact), now.get(fact)
        if fact == "minimum" and old is None:
            old = then.get("exclusiveMinimum")  # "At least 0" takes all that "over 0" took.
        if not _still_holds(fact, old, new):
            yield f"{fact} was {old}, and is {new}"


def _still_holds(fact, old, new):
    if fact == "required":
        return old or not new
    if fact == "always_sent":
        return new or not old
    if fact == "values":
        return not new or bool(old and set(old) <= set(new))
    if fact == "takes":
        return set(old) <= set(new)
    if fact == "gives":
        return set(new) <= set(old)
    if fact in _LOWER_BOUNDS:
        return new is None or new <= (-math.inf if old is None else old)
    if fact in _UPPER_BOUNDS:
        return new is None or new >= (math.inf if old is None else old)
    if fact == "default" and isinstance(old, dict) and isinstance(new, dict):
        return dict.fromkeys(new) | old == new  # A section may gain options that are unset.
    return old == new or (fact == "default" and old is None)


def http_interface(document):
    """The table of an OpenAPI document. The names of its schemas play no part."""
    schemas = document["components"]["schemas"]
    table = {}

    def forms_of(schema):
        if "$ref" in schema:
            return forms_of(schemas[schema["$ref"].rpartition("/")[2]])
        return [form for each in schema.get("anyOf", ()) for form in forms_of(each)] or [schema]

    def add(place, schema, is_sent, required):
        forms = forms_of(schema)
        types = sorted({form.get("type", "any") for form in forms})
        values = [value for form in forms for value in form.get("enum", ())]
        values += [form["const"] for form in forms if "const" in form]
        if is_sent:
            bounds = _LOWER_BOUNDS + _UPPER_BOUNDS
            facts = {name: form[name] for form in forms for name in bounds if name in form}
            facts |= {"takes": types, "required": required, "default": schema.get("default")}
        else:
            facts = {"gives": types, "always_sent": required}
        table[place] = facts | {"values": values}
        for form in forms:
            for name, field in form.get("properties", {}).items():
                add(f"{place} {name}", field, is_sent, name in form.get("required", ()))
            for kind in ("items", "additionalProperties"):
                if isinstance(form.get(kind), dict):
                    add(f"{place} [{kind}]", form[kind], is_sent, False)

    def add_body(place, body, is_sent):
        table[place] = {"required": body.get("required", False)}
        for media_type, content in body.get("content", {}).items():
            schema = content.get("schema") or content.get("itemSchema", {})
            add(f"{place} {media_type}", schema, is_sent, False)

    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            table[route] = {"operation_id": operation["operationId"]}
            for each in operation.get("parameters", ()):
                add(f"{route} {each['in']}:{each['name']}", each["schema"], True, each["required"])
            add_body(f"{route} request", operation.get("requestBody", {}), True)
            for status, answer in operation["responses"].items():
                add_body(f"{route} {status}", answer, False)
    return table


def lost(then, now, place="it"):
    """The places of the JSON document `then` that `now` lacks, or has another value at."""
    if isinstance(then, dict) and isinstance(now, dict):
        gone = [f"{place}.{key} is gone" for key in then if key not in now]
        kept = [(f"{place}.{key}", then[key], now[key]) for key in then if key in now]
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        gone, kept = [], [(f"{place}[{at}]", old, now[at]) for at, old in enumerate(then)]
    else:
        return [] if then == now else [f"{place} was {then!r}, and is {now!r}"]
    return gone + [loss for inner, old, new in kept for loss in lost(old, new, inner)]
