# A candidate output filter, for dan try.
patterns: ['(?i)plumwick']
