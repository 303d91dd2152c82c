"""Mixed traffic and constant edits, while parts of the system are killed and cut off."""
