"""The plan of an attempt at a segment, the reasons for which one fails, and the plan that follows."""
