"""Fast forms of plain definitions, each tested against the definition."""
