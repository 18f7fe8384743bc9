"""The user's files. Whatever is wrong with one becomes an Error that names it."""
