"""The rules of a model's life: which version may become current, and which one a job uses. No I/O."""
