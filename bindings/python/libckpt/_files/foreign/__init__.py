"""Other frameworks' files as ordinary readers. No code that a file holds is ever run."""
