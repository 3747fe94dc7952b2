from fusewright.optimizer.measure.latency import Timings


def timings_from(rounds):
    """Of milliseconds by name, each shaped (rounds, feeds). All feeds count alike."""
    calls = {name: table.T.tolist() for name, table in rounds.items()}
    [feeds] = {len(each) for each in calls.values()}
    return Timings(rounds, calls, [1 / feeds] * feeds)
