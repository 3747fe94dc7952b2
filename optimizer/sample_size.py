"""How many samples it takes until an interval no longer holds a limit that its figure misses."""

import math

# At the count where the interval just clears the limit, half of all runs would still fall short.
# At twice that count, one in five does.
_RESERVE = 2
# A share's interval is lopsided near its ends, and symmetric in its log-odds.
_WHOLES = {"agreement": 100.0, "box_f1": 1.0, "mask_iou": 1.0}
_EDGE = 1e-6


def samples_to_settle(metric: str, value: float, limit: float, hope: float, samples: int) -> int:
    """`hope` is the end of the interval that meets the limit. It nears the value as 1 / sqrt(n)."""
    whole = _WHOLES.get(metric)
    if whole and 0 < value < limit <= hope < whole:
        value, limit, hope = (math.log(each / (whole - each)) for each in (value, limit, hope))
    reach = abs(hope - value)
    needed = _RESERVE * samples * (reach / max(abs(limit - value), _EDGE * reach)) ** 2
    step: int = 10 ** max(len(str(math.ceil(needed))) - 2, 0)
    return math.ceil(needed / step) * step
