"""Whether one side's lead over another is more than luck."""

import math
from collections.abc import Collection

UNLIKELY = 0.05  # a lead that luck gives less often than this counts


def chance_of_lead(leads: Collection[int]) -> float:
    """How often two equal sides would be this far apart, from the first one's lead in each independent trial.

    With one example a trial, this is McNemar's test with its correction for continuity.
    """
    spread = math.sqrt(sum(lead**2 for lead in leads))
    return math.erfc(max(abs(sum(leads)) - 1, 0) / spread / math.sqrt(2)) if spread else 1.0
