"""Is anything wrong? Races, hangs, the checks of TMA and wgmma, and the words for each fault."""
