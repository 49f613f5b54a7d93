"""From what users pass to checked values. Every refusal names its cause."""
