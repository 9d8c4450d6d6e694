"""The user's code as part of a key, as when a page is rendered until a condition holds. Start at `descriptions`."""
