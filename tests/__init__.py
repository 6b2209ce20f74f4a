"""A regular package, so that no installed one of the same name is found before it."""
