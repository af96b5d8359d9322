"""Word-list readers, and the text and table readers that `pipeline` shares."""
