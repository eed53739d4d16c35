"""Speed as ratios against the strongest baseline, measured in one run."""
