"""The public functions, and the prepared call that they share."""
