"""How many photos a score needs. Every model imports this, so it imports nothing."""

FEWEST_IMAGES_TO_JUDGE_BY = 20  # Below this, neither a score nor its interval can be trusted.
FEWEST_IMAGES_FOR_A_FIRM_SCORE = 100
