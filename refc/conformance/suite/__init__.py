"""The conformance suite: generators of cases for StableHLO and CHLO, and what runs them."""
