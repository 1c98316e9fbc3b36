"""Writers, servers and oracles for the tests. They share no code with the product."""
