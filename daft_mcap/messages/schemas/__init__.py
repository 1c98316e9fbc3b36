"""The languages that recordings write their schemas in, parsed to types."""
