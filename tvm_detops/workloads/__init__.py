"""The one set of realistic inputs: for tuning, for the checks of a deploy, and for the benchmark."""
