from fusewright.optimizer.findings import IdleExclusion, NothingToConvert
from fusewright.optimizer.search.result import SearchResult
from fusewright.optimizer.search.shares import drop_exclusions_that_match


def test_an_exclusion_is_idle_only_if_no_part_has_its_node():
    typo, of_the_encoder = IdleExclusion("Cnov"), IdleExclusion("Conv")
    encoder = SearchResult(findings=[typo])
    decoder = SearchResult(findings=[of_the_encoder, NothingToConvert(), typo])
    drop_exclusions_that_match([encoder, decoder])
    assert (encoder.findings, decoder.findings) == ([typo], [NothingToConvert(), typo])
