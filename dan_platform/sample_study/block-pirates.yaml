# A candidate input filter, for dan try.
patterns: ['(?i)pirate']
